#!lua
-- Writes one step of a restore from the commit log. Until the last, `meta` has `restoring`.
--
-- KEYS  1 meta, then the other keys that the writes number
-- ARGV  1 owner token, 2 the step's number, from 1, 3 "1" for the last step,
--       4 the writes in MessagePack, each {command, key number, arguments}
-- Returns {"restored"}, {"not_owner"}, or {"wrong_step"} if Redis has lost the step before.

local CHUNK = 2000 -- unpack fails at 8,000 values. Even, so that no pair is split.

local owner, last_step = unpack(redis.call("HMGET", KEYS[1], "owner", "restoring"))
if owner ~= ARGV[1] then return { "not_owner" } end
if ARGV[2] ~= "1" and tonumber(last_step) ~= ARGV[2] - 1 then return { "wrong_step" } end

redis.call("HSET", KEYS[1], "restoring", ARGV[2])
for _, write in ipairs(cmsgpack.unpack(ARGV[4])) do
  local command, key, arguments = write[1], KEYS[write[2]], write[3]
  if command == "DEL" then redis.call("DEL", key) end
  for first = 1, #arguments, CHUNK do
    redis.call(command, key, unpack(arguments, first, math.min(first + CHUNK - 1, #arguments)))
  end
end
redis.call("HSET", KEYS[1], "owner", ARGV[1])
if ARGV[3] == "1" then redis.call("HDEL", KEYS[1], "restoring") end
return { "restored" }

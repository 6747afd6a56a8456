#!lua flags=allow-oom
-- Extends the owner's lease, even one that lapsed with nobody taking it. Or gives it up.
--
-- KEYS  1 meta, 2 lease
-- ARGV  1 owner token, 2 the lease in milliseconds, or 0 to give it up
-- Returns {"renewed", the last batch number} or {"not_owner"}.

local owner, batch = unpack(redis.call("HMGET", KEYS[1], "owner", "batch"))
if owner ~= ARGV[1] then return { "not_owner" } end
if ARGV[2] == "0" then
  redis.call("DEL", KEYS[2])
else
  redis.call("SET", KEYS[2], ARGV[1], "PX", ARGV[2])
end
return { "renewed", batch }

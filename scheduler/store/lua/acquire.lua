#!lua flags=allow-oom
-- Takes the cell if its lease is free. From then on no earlier owner can commit.
--
-- KEYS  1 meta, 2 lease
-- ARGV  1 the new owner token, 2 the prefix of this scheduler's own tokens,
--       3 the lease in milliseconds, 4 the storage format, 5 the incarnation for a new cell
-- Returns {"acquired"}, {"held"} or {"newer_format", stored format}.

local format = redis.call("HGET", KEYS[1], "format")
if format and (tonumber(format) or math.huge) > tonumber(ARGV[4]) then
  return { "newer_format", format }
end
local holder = redis.call("GET", KEYS[2])
if holder and holder:sub(1, #ARGV[2]) ~= ARGV[2] then return { "held" } end

if not format then
  redis.call("HSET", KEYS[1], "format", ARGV[4], "incarnation", ARGV[5], "epoch", 1, "batch", 0,
    "sizes", "{}")
end
redis.call("HSET", KEYS[1], "owner", ARGV[1])
redis.call("SET", KEYS[2], ARGV[1], "PX", ARGV[3])
return { "acquired" }

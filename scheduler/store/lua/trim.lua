#!lua flags=allow-oom
-- Drops batches that Kafka has acknowledged from the outbox. It runs even when memory is full.
--
-- KEYS  1 meta, 2 outbox
-- ARGV  1 owner token, 2 the last batch to drop, 3 the offset in the placements topic after it
-- Returns {"trimmed"} or {"not_owner"}.

if redis.call("HGET", KEYS[1], "owner") ~= ARGV[1] then return { "not_owner" } end
for _, batch in ipairs(redis.call("HKEYS", KEYS[2])) do
  if tonumber(batch) <= tonumber(ARGV[2]) then redis.call("HDEL", KEYS[2], batch) end
end
redis.call("HSET", KEYS[1], "published_offset", ARGV[3])
return { "trimmed" }

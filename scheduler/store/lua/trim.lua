#!lua flags=allow-oom
-- Drops batches that Kafka has acknowledged from the outbox. It runs even when memory is full.
--
-- KEYS  1 meta, 2 outbox
-- ARGV  1 owner token, 2 the offset in the placements topic after them, 3... batch numbers
-- Returns {"trimmed"} or {"not_owner"}.

if redis.call("HGET", KEYS[1], "owner") ~= ARGV[1] then return { "not_owner" } end
for i = 3, #ARGV do redis.call("HDEL", KEYS[2], ARGV[i]) end
redis.call("HSET", KEYS[1], "published_offset", ARGV[2])
return { "trimmed" }

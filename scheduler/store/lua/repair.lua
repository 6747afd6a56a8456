#!lua flags=allow-oom
-- Corrects fields of one hash, unless a commit has changed any of them since they were read.
--
-- KEYS  1 the hash
-- ARGV  for each field: its name, the value that was read, the right value; "" is no value
-- Returns {"repaired"} or {"changed"}.

for i = 1, #ARGV, 3 do
  if (redis.call("HGET", KEYS[1], ARGV[i]) or "") ~= ARGV[i + 1] then return { "changed" } end
end
for i = 1, #ARGV, 3 do
  if ARGV[i + 2] == "" then
    redis.call("HDEL", KEYS[1], ARGV[i])
  else
    redis.call("HSET", KEYS[1], ARGV[i], ARGV[i + 2])
  end
end
return { "repaired" }

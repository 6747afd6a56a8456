#!lua
-- Checks one batch against Redis's own totals, and then writes all of it, or none.
--
-- KEYS  1 meta, 2 allocations, 3 outbox, 4 journal, then the other keys that the plan numbers
-- ARGV  1 owner token, 2 batch number, 3 the plan in MessagePack, 4 the events, or ""
-- The plan is {entries, freed, granted, writes}; scheduler/store/commits.py makes it.
-- Returns {"committed", outcome}; {"repeated"} for a repeat of the last batch; {"not_owner"};
--   {"wrong_batch", stored number}; {"lost_keys"};
--   or {"refused", {key number, subject, problem}, ...}.

local META, ALLOCATIONS, OUTBOX, JOURNAL = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local CHUNK = 2000 -- unpack fails at 8,000 values. Even, so that no pair is split.
local MOST_PROBLEMS = 100
local MOST_PARTS = 100000 -- Of a day's use. usage.py has the same number.
local NOTHING = {}
local JOURNAL_BYTES, JOURNAL_BATCHES, PART_BYTES = 32 * 2 ^ 20, 4096, 2 ^ 20
-- A local is quicker to reach than a global.
local floor, format, find, call = math.floor, string.format, string.find, redis.call
local tonumber, unpack, pairs = tonumber, unpack, pairs

local owner, stored_batch, stored_sizes = unpack(call("HMGET", META, "owner", "batch", "sizes"))
if owner ~= ARGV[1] then return { "not_owner" } end
if stored_batch == ARGV[2] then return { "repeated" } end
if tonumber(stored_batch) ~= tonumber(ARGV[2]) - 1 then return { "wrong_batch", stored_batch } end

local entries, freed, granted, writes = unpack(cmsgpack.unpack(ARGV[3]))
local refusal = { "refused" }

local function refuse(key_number, subject, problem)
  if #refusal <= MOST_PROBLEMS then refusal[#refusal + 1] = { key_number, subject, problem } end
end

-- Amounts are exact: high * LIMB + low thousandths, with 0 <= low < LIMB.
local LIMB = 1e12

local function normal(high, low)
  local carry = floor(low / LIMB)
  return high + carry, low - carry * LIMB
end

local function parse(decimal)
  if not decimal then return 0, 0 end
  local number = tonumber(decimal) or 0
  if number >= 0 and number < 1e9 - 1 then return 0, floor(number * 1000 + 0.5) end
  if number >= 0 and number < 1e15 and not find(decimal, ".", 1, true) then
    local low = number % 1e9
    return (number - low) / 1e9, low * 1000
  end
  local sign, whole, fraction = decimal:match("^(-?)(%d+)%.?(%d*)$")
  if not whole then return 0, 0 end
  local high = tonumber(whole:sub(1, -10)) or 0
  local low = tonumber(whole:sub(-9) .. (fraction .. "000"):sub(1, 3))
  if sign == "-" then return normal(-high, -low) end
  return high, low
end

local function show(high, low)
  if high < 0 then return "-" .. show(normal(-high, -low)) end
  local fraction = low % 1000
  local units = (low - fraction) / 1000
  local whole = high > 0 and format("%d%09d", high, units) or format("%d", units)
  if fraction == 0 then return whole end
  if fraction % 10 > 0 then return format("%s.%03d", whole, fraction) end
  if fraction % 100 > 0 then return format("%s.%02d", whole, fraction / 10) end
  return format("%s.%d", whole, fraction / 100)
end

local function exceeds(high, low, limit_high, limit_low)
  return high > limit_high or (high == limit_high and low > limit_low)
end

-- A share by size has up to 24 more decimals than thousandths do. Those digits are its `fine`
-- part, as a string, or false if it has none. Only holders and tenants' totals have such a part.
local ZEROS = string.rep("0", 24)

local function parse_fine(decimal)
  local head, fine = (decimal or ""):match("^(.*%.%d%d%d)(%d+)$")
  local high, low = parse(head or decimal)
  return high, low, fine or false
end

local function show_fine(high, low, fine)
  if not fine then return show(high, low) end
  local whole, fraction = show(high, low):match("^([^.]*)%.?(.*)$")
  return whole .. "." .. (fraction .. "000"):sub(1, 3) .. fine
end

-- Returns the thousandth that is carried, or 0, and the fine part of the sum.
local function add_fine(one, other)
  if not (one and other) then return 0, one or other or false end
  one, other = one .. ZEROS, other .. ZEROS
  local upper, lower = normal(one:sub(1, 12) + other:sub(1, 12), one:sub(13, 24) + other:sub(13, 24))
  local carry, rest = normal(0, upper)
  return carry, format("%012d%012d", rest, lower):match("^(.*[1-9])") or false
end

-- Returns how many fields or members it has added or removed.
local function call_in_chunks(command, key, arguments, count)
  count = count or #arguments
  local changed = 0
  for first = 1, count, CHUNK do
    local last = first + CHUNK - 1
    changed = changed + call(command, key, unpack(arguments, first, last < count and last or count))
  end
  return changed
end

-- How many entries the cell should have, so that a lost key shows. See sizes.py.
local sizes = stored_sizes and cjson.decode(stored_sizes)
local DEFINED_BY = { node = "fingerprint", pool = "pool", tenant = "quota" }
local IS_USE = { day = true, day_parts = true }
local GROWS_BY = { HSET = 1, SADD = 1, HDEL = -1, SREM = -1 }

local function add_to_size(name, change)
  if sizes and change ~= 0 then sizes[name] = (sizes[name] or 0) + change end
end

local function write(command, key, arguments)
  local change = GROWS_BY[command] * call_in_chunks(command, key, arguments)
  if key ~= META and key ~= OUTBOX then add_to_size(key:sub(#META - 3), change) end
end

local function remembered(compute)
  return setmetatable({}, {
    __index = function(known, key)
      known[key] = compute(key)
      return known[key]
    end,
  })
end

local fields_of = remembered(function(name)
  return { "kind:" .. name, "capacity:" .. name, "used:" .. name, "free:" .. name }
end)

local set_of = remembered(function(json)
  local listed = {}
  for _, id in ipairs(cjson.decode(json)) do listed[id] = true end
  return listed
end)

-- A ledger is a node, a pool, a tenant, a link or a day's use, as it will be after the commit.
-- `changed` holds the fields to write, with false for one to delete.
local function open_ledger(number, kind, definition)
  local ledger = { number = number, kind = kind, key = KEYS[number], changed = definition or {} }
  if definition then
    ledger.redefined = true
    if DEFINED_BY[kind] and definition[DEFINED_BY[kind]] then add_to_size(kind .. ":", 1) end
    local stored = call("HGETALL", ledger.key)
    for i = 1, #stored, 2 do
      local field = stored[i]
      if IS_USE[kind] or field == DEFINED_BY[kind] then add_to_size(kind .. ":", -1) end
      if field == "instances" or field:find("^used:") or field:find("^holder:") then
        definition[field] = stored[i + 1]
      end
    end
  end
  return ledger
end

local function get(ledger, field)
  local value = ledger.changed[field]
  if value == nil and not ledger.redefined then return call("HGET", ledger.key, field) end
  return value or false
end

local function add_to_total(ledger, field, before, high, low)
  local before_high, before_low = parse(before)
  high, low = normal(before_high + high, before_low + low)
  ledger.changed[field] = (high ~= 0 or low ~= 0) and show(high, low)
  return high, low
end

-- Only a total that grows is checked: a node may shrink, and a quota be lowered.
local function reserve_amount(ledger, name, more_high, more_low)
  local kind_field, capacity_field, used_field, free_field = unpack(fields_of[name])
  local kind, capacity, used, free
  if ledger.redefined then
    local fields = ledger.changed
    kind, capacity, used = fields[kind_field], fields[capacity_field], fields[used_field]
  else
    kind, capacity, used, free =
      unpack(call("HMGET", ledger.key, kind_field, capacity_field, used_field, free_field))
  end
  local capacity_high, capacity_low = parse(capacity)
  local high, low = add_to_total(ledger, used_field, used, more_high, more_low)
  local is_amount = kind == "countable" or kind == "capped-ratio"
  if more_high >= 0 and kind ~= "ratio" then
    if not is_amount then
      refuse(ledger.number, name, "is not offered as an amount")
    elseif exceeds(high, low, capacity_high, capacity_low) then
      refuse(ledger.number, name, "would be " .. show(high, low) .. " of " .. (capacity or "0"))
    elseif free and exceeds(more_high, more_low, parse(free)) then
      refuse(ledger.number, name, "has " .. free .. " free, not " .. show(more_high, more_low))
    end
  end
  if is_amount or kind == "withdrawn" then
    ledger.changed[free_field] = show(normal(capacity_high - high, capacity_low - low))
  end
end

-- Adds to one of a tenant's sums, and refuses it if that takes it over a limit.
local function reserve_sum(ledger, field, subject, limit, what, more_high, more_low, more_fine)
  local high, low, fine = parse_fine(get(ledger, field))
  local carry
  carry, fine = add_fine(fine, more_fine)
  high, low = normal(high + more_high, low + more_low + carry)
  local total = show_fine(high, low, fine)
  ledger.changed[field] = total ~= "0" and total
  if limit and exceeds(high, fine and low + 1 or low, parse(limit)) then
    refuse(ledger.number, subject, "would be " .. total .. ", over the " .. what .. " of " .. limit)
  end
end

-- A scoped sum depends on labels, so a new definition includes it, with this batch counted already.
local function reserve_scoped(ledger, number, high, low, fine)
  local limit = high >= 0 and get(ledger, "scoped_limit:" .. number)
  if ledger.redefined then high, low, fine = 0, 0, false end
  reserve_sum(ledger, "scoped_used:" .. number, "", limit, "scoped limit", high, low, fine)
end

local function reserve_quota(ledger, name, high, low, fine)
  if type(name) == "number" then return reserve_scoped(ledger, name, high, low, fine) end
  local limit = high >= 0 and get(ledger, name == "" and "max_instances" or "limit:" .. name)
  local field = name == "" and "instances" or "used:" .. name
  reserve_sum(ledger, field, name, limit, "quota", high, low, fine)
end

local function add_use(ledger, field, high, low)
  add_to_total(ledger, field, get(ledger, field), high, low)
end

-- A day that has MOST_PARTS parts gets no new one. That use still counts in the day's totals.
local function add_part(ledger, field, high, low)
  local before = get(ledger, field)
  if not before then
    ledger.size = (ledger.size or call("HLEN", ledger.key)) + 1
    if ledger.size > MOST_PARTS then return end
  end
  add_to_total(ledger, field, before, high, low)
end

-- Bandwidth that a link takes over from another was granted before, and so is not checked.
local function reserve_link(ledger, name, high, low)
  if name == "" then return add_use(ledger, "used:mbps", high, low) end
  reserve_amount(ledger, name, high, low)
end

local RESERVE = { tenant = reserve_quota, day = add_use, day_parts = add_part, link = reserve_link }

-- The items that are closed for the same cause before this batch and after it. One that the batch
-- closes or opens may rightly be given in it as well.
local function closed_items(ledger, name)
  local before = call("HGET", ledger.key, "closed:" .. name)
  if not before then return NOTHING end
  local closed, after = cjson.decode(before), cjson.decode(get(ledger, "closed:" .. name) or "{}")
  for item, state in pairs(closed) do closed[item] = after[item] == state and state or nil end
  return closed
end

local function check_offered(ledger, name, item)
  ledger.offers = ledger.offers or {}
  local offer = ledger.offers[name]
    or { listed = set_of[get(ledger, "items:" .. name) or "[]"], closed = closed_items(ledger, name) }
  ledger.offers[name] = offer
  if offer.closed[item] then
    return refuse(ledger.number, name, "item " .. item .. " is " .. offer.closed[item]:match("%a+"))
  end
  if offer.listed[item] then return end
  offer.ranges = offer.ranges or cjson.decode(get(ledger, "ranges:" .. name) or "[]")
  local number = (item == "0" or find(item, "^[1-9]%d*$")) and tonumber(item)
  for _, range in ipairs(offer.ranges) do
    if number and range[1] <= number and number <= range[2] then return end
  end
  refuse(ledger.number, name, "item " .. item .. " is not offered")
end

-- An item's field has a line "<request>/<index>=<share>" for each holder.
local function read_holders(lines)
  local holders = {}
  for who, share in lines:gmatch("([^\n]*)=([%d.]+)") do
    holders[who] = { select(2, parse_fine(share)) }
  end
  return holders
end

-- A share is {thousandths, fine part}.
local NO_SHARE = { 0, false }

local function add_shares(one, other)
  local carry, fine = add_fine(one[2], other[2])
  return { one[1] + other[1] + carry, fine }
end

local function is_above(share, thousandths)
  return share[1] > thousandths or (share[1] == thousandths and share[2] ~= false)
end

local function settle_item(ledger, field, item)
  local total, lines = NO_SHARE, {}
  for holder, share in pairs(item.holders) do
    if is_above(share, 0) then
      total = add_shares(total, share)
      lines[#lines + 1] = holder .. "=" .. show_fine(0, share[1], share[2])
    end
  end
  if item.claimed and is_above(total, 1000) then
    refuse(ledger.number, item.name, "item " .. item.id .. " would be given twice")
  elseif item.claimed then
    check_offered(ledger, item.name, item.id)
  end
  ledger.changed[field] = #lines > 0 and table.concat(lines, "\n")
end

local function reserve_items(ledger, shares)
  local items = {}
  for i = 1, #shares, 6 do
    local field, name, id, holder, more, fine = unpack(shares, i, i + 5)
    local item = items[field]
    local lines = not item and get(ledger, field)
    -- An allocation that is stopping only keeps what it had, even if that is closed by now.
    local is_new = not find(holder, "^/[^/]*$")
    if is_new and more == 1000 and not (fine or item or lines) then -- Most often, all of a free item.
      check_offered(ledger, name, id)
      ledger.changed[field] = holder .. "=1"
    else
      item = item or { name = name, id = id, holders = read_holders(lines or "") }
      item.holders[holder] = add_shares(item.holders[holder] or NO_SHARE, { more, fine })
      item.claimed = item.claimed or (is_new and is_above({ more, fine }, 0))
      items[field] = item
    end
  end
  for field, item in pairs(items) do settle_item(ledger, field, item) end
end

local function check_instances()
  local vacant = {}
  for _, field in ipairs(freed) do
    if call("HEXISTS", ALLOCATIONS, field) == 0 then refuse(2, field, "is not allocated") end
    vacant[field] = true
  end
  for first = 1, #granted, CHUNK do
    local fields = {}
    for i = first, math.min(first + CHUNK - 1, #granted), 2 do fields[#fields + 1] = granted[i] end
    for i, stored in ipairs(call("HMGET", ALLOCATIONS, unpack(fields))) do
      local field = fields[i]
      if vacant[field] == false or (stored and not vacant[field]) then
        refuse(2, field, "would be placed twice")
      end
      vacant[field] = false
    end
  end
end

-- Writing to a key that was evicted would make it again, and hide the loss from readers.
local function has_lost_keys()
  local expected = {}
  local function expect(key)
    if (sizes[key:sub(#META - 3)] or 0) > 0 then expected[#expected + 1] = key end
  end
  expect(ALLOCATIONS)
  for _, each in ipairs(writes) do expect(KEYS[each[2]]) end
  for _, entry in ipairs(entries) do
    local number, kind, is_gone, definition = entry[1], entry[2], entry[3], entry[4]
    if (kind == "node" or kind == "pool") and not (is_gone or definition) then
      expected[#expected + 1] = KEYS[number]
    end
  end
  for first = 1, #expected, CHUNK do
    local last = math.min(first + CHUNK - 1, #expected)
    if call("EXISTS", unpack(expected, first, last)) <= last - first then return true end
  end
  return false
end

local present, absent = {}, {} -- Shared, so that they grow only once.

local function save(ledger)
  if ledger.redefined then call("DEL", ledger.key) end
  if ledger.is_gone then return end
  local to_set, to_delete = 0, 0
  for field, value in pairs(ledger.changed) do
    if value then
      present[to_set + 1], present[to_set + 2], to_set = field, value, to_set + 2
    else
      absent[to_delete + 1], to_delete = field, to_delete + 1
    end
  end
  local added = call_in_chunks("HSET", ledger.key, present, to_set)
  local removed = call_in_chunks("HDEL", ledger.key, absent, to_delete)
  if IS_USE[ledger.kind] then add_to_size(ledger.kind .. ":", added - removed) end
end

-- The journal has, for each batch from `first` to `last`, a field "<batch>" that holds
-- "<bytes> <parts>", and its record in the fields "<batch>:<part>". Returns the new `first` and
-- `bytes`, having dropped the oldest until `size` more fit, or none is left.
local function make_room(journal, batch, size)
  local first, last, bytes = tonumber(journal[1]), tonumber(journal[2]), tonumber(journal[3])
  while first and bytes and last == batch - 1 do
    if bytes + size <= JOURNAL_BYTES and batch - first < JOURNAL_BATCHES then
      return first, bytes + size
    end
    local fields = { format("%d", first) }
    local freed_bytes, parts = (call("HGET", JOURNAL, fields[1]) or ""):match("^(%d+) (%d+)$")
    if not parts then break end
    for part = 1, tonumber(parts) do fields[part + 1] = fields[1] .. ":" .. part end
    call_in_chunks("HDEL", JOURNAL, fields)
    first, bytes = first + 1, bytes - freed_bytes
  end
  call("DEL", JOURNAL)
  return batch, size
end

-- A record is the plan and the outcome. It is kept in parts, so that a reader can fetch a large
-- one in slices.
local function record(journal, outcome)
  local batch, plan = ARGV[2], ARGV[3]
  local size, fields, parts = #plan + #outcome, {}, 0
  local first, bytes = make_room(journal, tonumber(batch), size)
  for _, text in ipairs({ plan, outcome }) do
    for start = 1, #text, PART_BYTES do
      parts = parts + 1
      fields[2 * parts - 1] = batch .. ":" .. parts
      fields[2 * parts] = #text <= PART_BYTES and text or text:sub(start, start + PART_BYTES - 1)
    end
  end
  call("HSET", JOURNAL, "first", format("%d", first), "last", batch, "bytes", format("%d", bytes),
    "idle", "0", batch, format("%d %d", size, parts), unpack(fields))
end

-- Check. Lua has no rollback, so nothing is written before this part ends.
if sizes and has_lost_keys() then return { "lost_keys" } end
local ledgers, saved = {}, {}
for i, entry in ipairs(entries) do
  local number, kind, is_gone, definition, amounts, shares, fields = unpack(entry)
  local ledger = open_ledger(number, kind, is_gone and {} or definition)
  local reserve = RESERVE[kind] or reserve_amount
  for j = 1, #amounts, 4 do reserve(ledger, unpack(amounts, j, j + 3)) end
  for field, value in pairs(fields) do ledger.changed[field] = value end
  if shares[1] then reserve_items(ledger, shares) end
  ledger.is_gone = is_gone
  ledgers[i], saved[i] = ledger, ledger.changed
end
check_instances()
if refusal[2] then return refusal end
local journal = call("HMGET", JOURNAL, "first", "last", "bytes")

-- Write.
for _, ledger in ipairs(ledgers) do save(ledger) end
write("HDEL", ALLOCATIONS, freed)
write("HSET", ALLOCATIONS, granted)
for _, each in ipairs(writes) do write(each[1], KEYS[each[2]], each[3]) end
if ARGV[4] ~= "" then call("HSET", OUTBOX, ARGV[2], ARGV[4]) end
local counters = { "batch", ARGV[2] }
if sizes then counters[3], counters[4] = "sizes", cjson.encode(sizes) end
call("HSET", META, unpack(counters))
-- The outcome is what only Lua knows: the keys, each ledger's new fields, and those of `meta`.
local outcome = cmsgpack.pack({ KEYS, saved, counters })
record(journal, outcome)
return { "committed", outcome }

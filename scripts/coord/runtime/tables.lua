-- What Lua's `table` library lacks: copying, searching and grouping lists and maps.
local engine = require "coord.engine"

local tables = {}

---Marks a table as a list, so that it is sent and written as one even when it is empty.
---@param items? table by default a new one
---@return table items
function tables.list(items)
  return setmetatable(items or {}, engine.list_meta)
end

---Copies the entries of a map.
---@param map table
---@param into? table by default a new one
---@return table into
function tables.copy(map, into)
  into = into or {}
  for key, value in pairs(map) do
    into[key] = value
  end
  return into
end

---Copies some fields of a record.
---@param record table
---@param fields string their names, with spaces between
---@param into? table by default a new one
---@return table into
function tables.pick(record, fields, into)
  into = into or {}
  for field in fields:gmatch("%S+") do
    into[field] = record[field]
  end
  return into
end

---Adds the items to the end of `list`.
---@generic T
---@param list T[]
---@param items T[]
---@return T[] list
function tables.append(list, items)
  return table.move(items, 1, #items, #list + 1, list)
end

---The result of `convert` for each item. Results that are nil or false are left out.
---@param items any[]
---@param convert fun(item: any): any
---@return any[]
function tables.map(items, convert)
  local results = {}
  for _, item in ipairs(items) do
    results[#results + 1] = convert(item) or nil
  end
  return results
end

---One field of each record.
---@param records table[]
---@param field string | integer
---@return any[]
function tables.pluck(records, field)
  return tables.map(records, function(record)
    return record[field]
  end)
end

---Splits items into lists that share a key, in the order in which the keys first appear.
---@param items any[]
---@param key_of fun(item: any): any
---@return any[][]
function tables.group(items, key_of)
  local groups, by_key = {}, {}
  for _, item in ipairs(items) do
    local key = key_of(item)
    if not by_key[key] then
      by_key[key] = {}
      groups[#groups + 1] = by_key[key]
    end
    table.insert(by_key[key], item)
  end
  return groups
end

---A map from each item to true.
---@param items any[]
---@return table<any, true>
function tables.set(items)
  local set = {}
  for _, item in ipairs(items) do
    set[item] = true
  end
  return set
end

---@param map table
---@param before? fun(a: any, b: any): boolean by default `<`
---@return any[]
function tables.sorted_keys(map, before)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys, before)
  return keys
end

---The number of a table's entries.
---@param map table
---@return integer
function tables.count(map)
  local count = 0
  for _ in pairs(map) do
    count = count + 1
  end
  return count
end

---A key or an index at which the table has this value, or nil.
---@param map table
---@param value any
---@return any
function tables.find(map, value)
  for key, each in pairs(map) do
    if each == value then
      return key
    end
  end
end

return tables

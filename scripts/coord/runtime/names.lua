-- Workers' names, sizes and times as people read them.
local sys = require "coord.sys"

local names = {}

local LISTED_IN_FULL, MOST_RANGES = 4, 12

---@param a string
---@param b string
---@return boolean
function names.before(a, b)
  local group_a, rank_a = a:match("^([^/]*)/?(%d*)")
  local group_b, rank_b = b:match("^([^/]*)/?(%d*)")
  if group_a ~= group_b then
    return group_a < group_b
  end
  return (tonumber(rank_a) or -1) < (tonumber(rank_b) or -1)
end

---A key for natural sort order, in which node2 comes before node10.
---@param name string
---@return string
function names.naturally(name)
  return name:gsub("%d+", function(digits)
    return ("0"):rep(20 - #digits) .. digits
  end) .. "\0" .. name
end

---"a/0, a/2" for a few workers, and "a/0-7, a/9" for more.
---@param workers string[]
---@return string
function names.brief(workers)
  local sorted = table.move(workers, 1, #workers, 1, {})
  table.sort(sorted, names.before)
  if #sorted <= LISTED_IN_FULL then
    return table.concat(sorted, ", ")
  end
  local ranges, first = {}, 1
  while first <= #sorted and #ranges < MOST_RANGES do
    local group, rank = sorted[first]:match("^(.*)/(%d+)$")
    local last = first
    while group and sorted[last + 1] == ("%s/%d"):format(group, rank + last + 1 - first) do
      last = last + 1
    end
    ranges[#ranges + 1] = sorted[first]
      .. (last > first and ("-%d"):format(rank + last - first) or "")
    first = last + 1
  end
  local rest = #sorted - first + 1
  return table.concat(ranges, ", ") .. (rest > 0 and (" and %d more"):format(rest) or "")
end

---@param count integer
---@param noun string
---@return string
function names.count(count, noun)
  return ("%d %s%s"):format(count, noun, count == 1 and "" or "s")
end

---@param bytes number
---@return string
function names.size(bytes)
  if bytes >= 2 ^ 30 then
    return ("%.1f GiB"):format(bytes / 2 ^ 30)
  end
  return ("%.1f MiB"):format(bytes / 2 ^ 20)
end

---@param seconds number
---@return string
function names.duration(seconds)
  if seconds < 600 then
    return ("%.1f s"):format(seconds)
  end
  return seconds < 7200 and ("%.0f min"):format(seconds / 60) or ("%.1f h"):format(seconds / 3600)
end

---Like `duration`, but in milliseconds below a second.
---@param seconds number
---@return string
function names.interval(seconds)
  return seconds < 1 and ("%.1f ms"):format(seconds * 1000) or names.duration(seconds)
end

---Whether a selector matches a worker's name. Unlike the hub's selectors, this needs no live run.
---@param selector string
---@param name string
---@return boolean
function names.selects(selector, name)
  local glob = selector:gsub("%[", "[[]") -- only `*` and `?` are special in a selector
  return sys.fnmatch(glob, selector:find("/") and name or name:match("^[^/]*"))
end

return names

-- The end of a trace: `trace-summary.json`, and the same in a few lines for the console.
local directory = require "coord.rundir.directory"
local files = require "coord.runtime.files"
local json = require "coord.json"
local names = require "coord.runtime.names"
local tables = require "coord.runtime.tables"
local timeline = require "coord.diagnose.trace.timeline"

local FILE = directory.TRACE[2]
-- Up to this many workers are named, of those with at least this share.
local MOST_NAMED, LEAST_SHARE = 5, 0.01

---@param culprits coord.Culprit[]
---@param total number
---@return string[]
local function culprit_lines(culprits, total)
  local named, width, lines = {}, 0, {}
  for i = 1, math.min(#culprits, MOST_NAMED) do
    if i == 1 or culprits[i].kept_waiting >= LEAST_SHARE * total then
      named[i], width = culprits[i], math.max(width, #culprits[i].worker)
    end
  end
  for i, each in ipairs(named) do
    lines[i] = ("  %s  %9s  %3.0f%%  mostly in %s"):format(
      each.worker .. (" "):rep(width - #each.worker),
      names.interval(each.kept_waiting),
      100 * each.kept_waiting / total,
      (each.mostly or "other calls"):gsub("%c", "?")
    )
  end
  return lines
end

---Ends the timeline, and writes its summary.
---@param made coord.Timeline
---@param folder { path: string, shown: string }
---@param now? integer the coordinator's clock
---@return string text
return function(made, folder, now)
  made:close(now)
  local culprits, total, offsets = made.tally:close(), 0, {}
  for _, each in ipairs(culprits) do
    total = total + each.kept_waiting
  end
  for host, offset in pairs(made.offsets) do
    offsets[host] = offset / 1e9
  end
  local _, problem = files.replace(folder.path .. "/" .. FILE, json.encode({
    format = timeline.FORMAT,
    calls = made.calls,
    complete = not (made.full or made.problem or made.dropped > 0),
    waiting = total,
    workers = tables.list(culprits),
    clock_offsets = offsets,
  }, true) .. "\n")
  local lines = total > 0 and culprit_lines(culprits, total) or {}
  local heading = "traced %s into %s/%s; " .. (total > 0 and "who kept the others waiting:" or "%s")
  local calls = names.count(made.calls, "call")
  table.insert(
    lines,
    1,
    heading:format(calls, folder.shown, timeline.FILE, "nobody was waited for")
  )
  lines[#lines + 1] = made.full and "  it is cut short: later calls are not in it" or nil
  lines[#lines + 1] = made.dropped > 0 and "  some calls came too fast to be kept" or nil
  problem = made.problem or problem
  lines[#lines + 1] = problem and "  the trace could not all be written: " .. problem or nil
  return table.concat(lines, "\n")
end

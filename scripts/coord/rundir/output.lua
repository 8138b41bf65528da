-- A process's output, on its way to the console and to its workers' logs. Workers that share a
-- process begin each line with a mark, "\30rank\31"; a line with none goes to the first of them.
local console = require "coord.rundir.console"
local directory = require "coord.rundir.directory"

local output = {}

local TAIL_LINES, TAIL_WIDTH = 20, 500

---The last lines of each process: by rank, and under "shared" those that were no worker's own.
---@type table<coord.Process, table<integer | "shared", string[]>>
local tails = setmetatable({}, { __mode = "k" })

---@param process coord.Process
---@param writer integer | "shared"
---@return string[]
local function tail_of(process, writer)
  tails[process] = tails[process] or {}
  tails[process][writer] = tails[process][writer] or {}
  return tails[process][writer]
end

---The last lines of a worker that has ended.
---@param ending coord.Ending
---@return string[]
function output.last_lines(ending)
  local source = ending.output
  local shared = source and source.shared and tail_of(source.process, "shared")
  return shared and shared[1] and shared or source and tail_of(source.process, source.rank) or {}
end

---@param tail string[]
---@param text string
local function keep_last(tail, text)
  for line in text:sub(-TAIL_LINES * TAIL_WIDTH):gmatch("([^\n]*)\n") do
    tail[#tail + 1] = line:find("%S") and line:sub(1, TAIL_WIDTH) or nil
  end
  local extra = #tail - TAIL_LINES
  if extra > 0 then
    table.move(tail, extra + 1, #tail + extra, 1)
  end
end

---@param where coord.Directory
---@param member coord.Member
---@param stream 0 | 1
---@param text string
local function show(where, member, stream, text)
  local tag = "[" .. member.name .. "] "
  where:append(directory.log_name(member.name), text)
  console.write(stream, tag .. text:sub(1, -2):gsub("\n", "\n" .. tag) .. "\n")
end

---@param process coord.Process
---@param line string
---@return coord.Member? writer
---@return string line without its mark
local function unmark(process, line)
  local from, to, rank = line:find("\30(%d+)\31")
  local writer = rank and process.by_rank[tonumber(rank)]
  if not writer then
    return nil, line
  end
  return writer, line:sub(1, from - 1) .. line:sub(to + 1)
end

---@param where coord.Directory
---@param process coord.Process
---@param stream 0 | 1
---@param partial 0 | 1 whether it is a line that is being redrawn
---@param text string
function output.take(where, process, stream, partial, text)
  local first = process.members[1]
  if partial == 1 then
    local writer, line = unmark(process, text)
    local name = (writer or first).name
    console.redraw(stream, name, ("[%s] %s"):format(name, line))
  elseif not process.members[2] then
    show(where, first, stream, text)
    keep_last(tail_of(process, first.rank), text)
  else
    for marked in text:gmatch("[^\n]*\n") do
      local writer, line = unmark(process, marked)
      show(where, writer or first, stream, line)
      keep_last(tail_of(process, writer and writer.rank or "shared"), line)
    end
  end
end

return output

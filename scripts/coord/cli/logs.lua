local errors = require "coord.errors"
local guest = require "coord.cli.guest"
local json = require "coord.json"
local names = require "coord.names"
local sys = require "coord.sys"

local logs = { summary = "Print the workers' output, of a live run or one that has ended." }

local FOLLOW_EVERY = 0.1

---@param command table
function logs.define(command)
  command
    :argument("selectors", "Groups, workers or globs; by default all.")
    :args("*")
    :argname("SELECTOR")
  command:flag("-f --follow", "Go on printing until the run ends.")
  guest.define(command)
end

---The workers that have a log, and those of them that are chosen.
---@param path string
---@param selectors string[]
---@return string[] chosen
---@return string[] all
local function find_logs(path, selectors)
  local chosen, all = {}, {}
  for _, file in ipairs(sys.list(path .. "/logs") or {}) do
    local stem = file:match("^(.*)%.log$")
    if stem then
      local worker, wanted = stem:gsub("%.(%d+)$", "/%1"), #selectors == 0
      for _, selector in ipairs(selectors) do
        wanted = wanted or names.selects(selector, worker)
      end
      all[#all + 1], chosen[#chosen + 1] = worker, wanted and worker or nil
    end
  end
  table.sort(chosen, names.before)
  return chosen, all
end

---Prints a log's lines from `offset` on, and returns where it has got to.
---@param path string
---@param worker string
---@param offset integer
---@param options { json: boolean? }
---@param last boolean a line with no end will get none
---@return integer
local function print_from(path, worker, offset, options, last)
  local file <close> = io.open(("%s/logs/%s.log"):format(path, (worker:gsub("/", "."))), "rb")
  if not file or not file:seek("set", offset) then
    return offset
  end
  for line in file:lines("L") do
    if line:sub(-1) ~= "\n" and not last then
      break
    end
    local text = line:gsub("\n$", "")
    local record = options.json and json.encode { worker = worker, text = text }
    io.write(record or ("[" .. worker .. "] " .. text), "\n")
    offset = offset + #line
  end
  return offset
end

---@param options table
---@return integer
function logs.run(options)
  local path, offsets = guest.directory(options), {}
  local _, all = find_logs(path, {})
  for _, selector in ipairs(options.selectors) do
    if not find_logs(path, { selector })[1] and not (options.follow and selector:find("[*?]")) then
      local groups = {}
      for _, worker in ipairs(all) do
        groups[worker:match("^[^/]*")] = true
      end
      errors.raise(
        "invalid",
        "no worker's log matches '%s'; %s",
        selector,
        errors.hint(selector, errors.names(groups))
      )
    end
  end
  io.stdout:setvbuf("full")
  repeat
    local live = guest.is_live(path)
    for _, worker in ipairs((find_logs(path, options.selectors))) do
      offsets[worker] = print_from(path, worker, offsets[worker] or 0, options, not live)
    end
    local following = io.stdout:flush() and options.follow and live
    sys.pause(following and FOLLOW_EVERY or 0)
  until not following
  return 0
end

return logs

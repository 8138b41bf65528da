local columns = require "coord.runtime.columns"
local errors = require "coord.runtime.errors"
local guest = require "coord.ui.guest"
local json = require "coord.json"
local names = require "coord.runtime.names"
local output = require "coord.runtime.output"
local sys = require "coord.sys"
local view = require "coord.ui.view"

local logs = { summary = "Print the workers' output, of a live run or one that has ended." }

local FOLLOW_EVERY, PIECE = 0.1, 1 << 20

---@param command table
function logs.define(command)
  command
    :argument("selectors", "Groups, workers or globs; by default all.")
    :args("*")
    :argname("SELECTOR")
  command:flag("-f --follow", "Go on printing until the run ends.")
  guest.define(command)
end

---@param all string[]
---@param selectors string[]
---@return string[]
local function choose(all, selectors)
  local chosen = {}
  for _, worker in ipairs(all) do
    local wanted = #selectors == 0
    for _, selector in ipairs(selectors) do
      wanted = wanted or names.selects(selector, worker)
    end
    chosen[#chosen + 1] = wanted and worker or nil
  end
  return chosen
end

---Prints a log's lines from `offset` on, and returns the next offset.
---@param source coord.Watched
---@param worker string
---@param offset integer
---@param options { json: boolean? }
---@param ended boolean
---@return integer
local function print_from(source, worker, offset, options, ended)
  local tag = "[" .. columns.clean(worker) .. "] "
  repeat
    local lines, next_offset = source:log(worker, offset, PIECE, ended)
    local shown = {}
    offset = next_offset
    for text in lines:gmatch("([^\n]*)\n?") do
      local record = options.json
        and output.escape_json(json.encode { worker = worker, text = text })
      shown[#shown + 1] = lines == "" and "" or (record or tag .. text) .. "\n"
    end
    output.write(table.concat(shown))
  until lines == ""
  return offset
end

---@param options table
---@return integer
function logs.run(options)
  local source <close> = view.open(options, true)
  local all, offsets = source:logs(), {}
  for _, selector in ipairs(options.selectors) do
    if not choose(all, { selector })[1] and not (options.follow and selector:find("[*?]")) then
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
    local live = source:is_live()
    for _, worker in ipairs(choose(source:logs(), options.selectors)) do
      offsets[worker] = print_from(source, worker, offsets[worker] or 0, options, not live)
    end
    local following = options.follow and live
    sys.pause(following and FOLLOW_EVERY or 0)
  until not following
  return 0
end

return logs

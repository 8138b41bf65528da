local board = require "coord.ui.web.board"
local directory = require "coord.rundir.directory"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local guest = require "coord.ui.guest"
local output = require "coord.runtime.output"
local page = require "coord.ui.web.page"
local sys = require "coord.sys"

local report = { summary = "Write a run as one HTML file, which needs nothing else." }

-- These limits keep a report small enough for email.
local MOST_PLOTS, ALL_BINS, MOST_BINS = 200, 30000, 1000
local ALL_LOG_BYTES, MOST_LOG_BYTES, LEAST_LOG_BYTES = 4 << 20, 256 << 10, 256
local MOST_TOPOLOGIES = 16
local SIGNATURE = '<meta name="generator" content="coord '

---@param command table
function report.define(command)
  command
    :option(
      "-o --output",
      "The file, or - for standard output; by default report.html in the run's directory."
    )
    :argname("FILE")
  guest.define(command)
end

---@param run coord.Board
---@param state table
---@return table[]
local function plots_of(run, state)
  local saved, kept = {}, table.move(state.plots, 1, math.min(#state.plots, MOST_PLOTS), 1, {})
  state.plots, state.plots_left_out = kept, state.plots_left_out + #state.plots - #kept
  for _, plot in ipairs(kept) do
    for _, axis in ipairs { "step", "time" } do
      local query = { axis = axis, bins = math.min(ALL_BINS // #kept, MOST_BINS) }
      saved[#saved + 1] = { axis .. " " .. plot.key, run:plot(plot.key, query) }
    end
  end
  return saved
end

---The end of every log. The logs of `main` and of a failure's cause get the most room.
---@param run coord.Board
---@param state table
---@return table[]
local function logs_of(run, state)
  local saved, workers = {}, run.source:logs()
  local share = math.min(ALL_LOG_BYTES // math.max(#workers, 1), MOST_LOG_BYTES)
  for i, worker in ipairs(workers) do
    local chief = worker == state.first_log or worker == "main"
    local limit = chief and MOST_LOG_BYTES or math.max(share, LEAST_LOG_BYTES)
    saved[i] = { worker, run:log(worker, limit, {}) }
  end
  return saved
end

---@param run coord.Board
---@param state table
---@return table[]
local function topologies_of(run, state)
  local saved = {}
  for _, group in ipairs(state.groups) do
    if group.topology and group.count > 1 and #saved < MOST_TOPOLOGIES then
      saved[#saved + 1] = { group.name, run:topology(group.name) }
    else
      group.topology = nil
    end
  end
  return saved
end

---@param options table
---@return integer
function report.run(options)
  local run <close> = board.open(options)
  local state = run:state(math.huge)
  local html = page.make {
    format = directory.FORMAT,
    state = { { "", state } },
    plot = plots_of(run, state),
    log = logs_of(run, state),
    topology = topologies_of(run, state),
  }
  local path = options.output or run.source.path or "."
  if files.is_folder(path) then
    path = files.within(path:gsub("(.)/+$", "%1"), "report.html")
    if sys.stat(path) and not files.head(path, 4096):find(SIGNATURE, 1, true) then
      errors.raise("invalid", "%s is not one of coord's reports; name a file with --output", path)
    end
  end
  if path == "-" then
    output.write(html)
    return 0
  elseif (sys.stat(path) or {}).kind == "other" then -- a pipe or a device is not to be replaced
    errors.raise("invalid", "%s is not a plain file; for standard output, write --output -", path)
  end
  local written, problem = files.replace(path, html)
  if not written then
    errors.raise("io", "the report cannot be written: %s; choose a place with --output", problem)
  end
  if options.json then
    output.json { format = directory.FORMAT, path = path, status = state.status }
  else
    output.line("%s", path)
  end
  return 0
end

return report

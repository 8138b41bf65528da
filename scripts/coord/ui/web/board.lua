-- The data of the dashboard's page. `coord web` serves it, and `coord report` saves it.
local directory = require "coord.rundir.directory"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local json = require "coord.json"
local names = require "coord.runtime.names"
local plots = require "coord.ui.web.plots"
local series = require "coord.ui.series"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"
local tell_events = require "coord.ui.web.events"
local view = require "coord.ui.view"
local waits = require "coord.ui.web.waits"

local board = {}

local PIECE = 1 << 20
-- With more unread bytes of metrics than this, each request reads for READ_FOR seconds, and the
-- page shows the progress.
local BACKLOG, READ_FOR = 8 << 20, 1
local MOST_PLOTS, LONGEST_RESULT, GROUPS_TRIED = 2000, 20000, 8

---@class coord.Board
---@field source coord.Watched
---@field series coord.Series
---@field identity? string of `run.json`, which each run writes anew
---@field snapshot coord.Snapshot
---@field plots table<string, coord.Plot> by key
local Board = {}
Board.__index = Board

function Board:__close()
  local _ <close> = self.source
end

---@param path? string
---@return string?
local function identity_of(path)
  return path and (sys.stat(path .. "/run.json") or {}).identity
end

---@param source coord.Watched
function Board:read_from(source)
  self.source, self.series, self.identity = source, series.new(), identity_of(source.path)
  source.latest.series = self.series -- the source's own series keeps too few points for a plot
end

---@param options coord.GuestOptions
---@return coord.Board
function board.open(options)
  local self = setmetatable({ plots = {} }, Board)
  self:read_from(view.open(options))
  return self
end

---Whether the run's files can be read now. With --join they come over a link that may be stalled.
---@return boolean
function Board:within_reach()
  local stale = self.snapshot and self.snapshot.stale
  return self.source.path ~= nil or (self.source.linked and not stale)
end

---Reads the next piece of the metrics, if much of the file is unread.
---@return number share of the file that has been read; 1 once little remains
function Board:read_ahead()
  local offset = self.series.offset
  local _, size = self.source:read("metrics.jsonl", 0, 0)
  if size - offset <= BACKLOG then
    return 1
  end
  self.series:feed((self.source:read("metrics.jsonl", offset, PIECE)))
  return offset / size
end

---Takes a new snapshot.
---@param seconds? number how long to spend on unread metrics
---@return coord.Snapshot
---@return number share of the metrics that has been read
function Board:look(seconds)
  local path = self.source.path
  if (identity_of(path) or self.identity) ~= self.identity then -- another run has the directory
    self:read_from(view.open({ run_dir = path }, true))
  end
  local deadline = engine.now() + (seconds or READ_FOR)
  local share
  repeat
    share = self:within_reach() and self:read_ahead() or 1
  until share == 1 or engine.now() > deadline
  self.snapshot = self.source:snapshot { metrics = share == 1, quick = share < 1 }
  return self.snapshot, share
end

---The figures of a serving run: of the whole run once it has ended, else of its latest second.
---@param result any
---@param latest table[]
---@return table?
local function serving_of(result, latest)
  local whole = type(result) == "table" and type(result.models) == "table" and result.all
  if not (latest[1] and type(whole) == "table") then
    return latest[1] and { models = latest }
  end
  local models = {}
  for i, each in ipairs(latest) do
    local figures = each.model == "all" and whole or result.models[each.model]
    models[i] = type(figures) == "table" and figures or {}
    models[i].model = each.model
  end
  return { whole = true, policy = result.policy, models = models }
end

---@param result any
---@return string?
local function result_text(result)
  local text = result ~= nil and json.encode(result, true) or nil
  if text and #text > LONGEST_RESULT then
    return text:sub(1, LONGEST_RESULT):gsub("\n[^\n]*$", "") .. "\n... (result.json has the rest)"
  end
  return text
end

---The worker whose log the page shows first: the cause of a failure, or else one with some output.
---@return string
function Board:first_log()
  local cause, groups = self.snapshot.cause or {}, self.snapshot.groups
  if type(cause.worker) == "string" then
    return cause.worker
  end
  for i = 1, self:within_reach() and math.min(#groups, GROUPS_TRIED) or 0 do
    local worker = groups[i].name .. "/0"
    if select(2, self.source:read(directory.log_name(worker), 0, 0)) > 0 then
      return worker
    end
  end
  return "main"
end

local PASSED_ON = "name status live simulated stale run_dir began seconds cause groups hosts"
  .. " workers queues pool stragglers"

---Everything that the page shows, except for the data of plots, logs and topologies.
---@param seconds? number
---@return table
function Board:state(seconds)
  local snapshot, share = self:look(seconds)
  local state = tables.pick(snapshot, PASSED_ON, { format = directory.FORMAT, loading = share })
  local cause = snapshot.cause or {}
  local result = (not snapshot.live and self.source:outcome() or {}).result
  local all, models = plots.list(self.series, snapshot.metrics)
  self.plots = {}
  for _, plot in ipairs(all) do
    self.plots[plot.key] = plot
  end
  state.plots = table.move(all, 1, math.min(#all, MOST_PLOTS), 1, {})
  state.plots_left_out = #all - #state.plots
  state.result, state.serving = result_text(result), serving_of(result, models)
  state.graph, state.events = waits.graph(snapshot), tell_events(snapshot)
  state.victims = snapshot.victims[1] and names.brief(snapshot.victims)
  state.alike = cause.alike and cause.alike[2] and names.brief(cause.alike)
  state.first_log, state.damaged_lines = self:first_log(), self.series.skipped
  return state
end

---@param key string
---@param query coord.PlotQuery
---@return table
function Board:plot(key, query)
  if not self.plots[key] then
    errors.raise("not_found", "the run has no plot '%s'", key)
  end
  query.began = self.snapshot.began
  return plots.data(self.series, self.plots[key], query)
end

---@param name string
---@return { edges: integer[][], complete: boolean }
function Board:topology(name)
  for _, group in ipairs(self.snapshot.groups) do
    if group.name == name then
      local edges, complete = view.edges(group)
      return { edges = edges, complete = complete }
    end
  end
  error(errors.new("not_found", ("the run has no group '%s'"):format(name)), 0)
end

---Up to `limit` bytes of a log, in whole lines where they fit: the last, or those that end at
---`before`, or those from `from` on if they reach the end.
---@param worker string
---@param limit integer
---@param range { from: integer?, before: integer? }
---@return { text: string, from: integer, to: integer }
function Board:log(worker, limit, range)
  local name = directory.log_name(worker)
  if not self:within_reach() then
    return { text = "", from = range.from or 0, to = range.from or 0 }
  end
  local _, size = self.source:read(name, 0, 0)
  local to = math.min(range.before or size, size)
  local follows = range.from and range.from <= to and to - range.from <= limit
  local from = follows and range.from or math.max(to - limit, 0)
  local text = self.source:read(name, from, to - from)
  local first = not follows and from > 0 and (text:match("\n().") or text:find("[^\x80-\xbf]")) or 1
  return { text = text:sub(first), from = from + first - 1, to = from + #text }
end

return board

-- Snapshots of a run, for `coord top`, `web` and `report`. A snapshot has the same shape whether
-- the run is live, behind --join, or only a directory. docs/watching.md lists its fields.
--
-- A source can outlive its run and its link, so its methods block and need no task.
local directory = require "coord.rundir.directory"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local guest = require "coord.ui.guest"
local metrics = require "coord.ui.view.metrics"
local names = require "coord.runtime.names"
local ops = require "coord.runtime.ops"
local recorded = require "coord.ui.view.recorded"
local tables = require "coord.runtime.tables"
local topology = require "coord.topology"

local view = {}

local ANSWER_TIMEOUT, REFRESH_TIMEOUT, READ_TIMEOUT, MEASURE_TIMEOUT = 30, 0.25, 1, 3
local MOST_EDGES = 20000

---@class coord.GroupView
---@field name string
---@field count integer
---@field restarts integer
---@field states table<string, integer> how many workers are in each
---@field topology? coord.Shape

---@class coord.Snapshot
---@field format integer
---@field name string
---@field status "running"|"stopping"|"completed"|"failed"|"interrupted"|"killed"|"ended"
---@field live boolean
---@field simulated boolean
---@field stale? number its age in seconds, if the run has not answered in time
---@field run_dir string
---@field began? number on the clock of its events and metrics
---@field seconds? number
---@field cause? table as in `result.json`
---@field victims string[]
---@field groups coord.GroupView[]
---@field hosts table[]
---@field workers table[]
---@field queues table[]
---@field metrics coord.Point[] the latest point of each metric of each worker
---@field waits coord.WaitGroup[]
---@field others coord.Sighting[]
---@field cycles coord.Cycle[]
---@field outages coord.Outage[]
---@field standstill? boolean
---@field stragglers table[] as in `coord status --json`
---@field events table[] the latest that are not about one worker's state
---@field pool? table

---@class coord.Watched
---@field path? string nil with --join
---@field linked boolean it is a guest of the run
---@field open table<string, coord.Future> the questions that the run has yet to answer
---@field ending? coord.Future with --join, until the run has said how it ended
---@field told? table the outcome that the run has sent
---@field measured? boolean a snapshot has waited for the run's measurements
---@field settled? boolean it has given a snapshot
---@field answer? table the run's latest answer to `coord.view`
---@field answered_at? number
---@field history coord.History
---@field latest coord.LatestMetrics
local Source = {}
Source.__index = Source

---A client waits for the answers to its calls before it closes, so those are withdrawn first.
function Source:__close()
  self.open.ending, self.linked = self.ending, false
  for _, call in pairs(self.open) do
    call:cancel()
  end
  engine.close()
end

---Opens the run that the options of a command name.
---@param options coord.GuestOptions
---@param files_only? boolean no snapshot will be taken
---@return coord.Watched
function view.open(options, files_only)
  local self = { path = guest.directory(options), linked = false, open = {} }
  self.history, self.latest = recorded.new(), metrics.new()
  if not self.path or (not files_only and guest.is_live(self.path)) then
    local problem
    self.linked, problem = pcall(guest.connect, options, self.path)
    if not self.linked and not (self.path and guest.has_ended(self.path)) then
      error(problem, 0)
    end
  end
  if self.linked and not self.path and not files_only then
    self.ending = ops.rpc.call("main", "coord.outcome", nil, { async = true })
  end
  return setmetatable(self, Source)
end

---@param problem any
---@return boolean
local function means_gone(problem)
  return errors.is(problem, "peer_lost") or errors.is(problem, "closed")
end

---Whether a call to the run has ended. Every call has ended once the run is gone.
---@param call coord.Future
---@return boolean
local function has_ended(call)
  local looked, ended = pcall(future.gather, { call }, 1, 0)
  if not looked and not means_gone(ended) then
    error(ended, 0)
  end
  return ended ~= false
end

---The contents of `result.json`, once the run has ended. With --join, it is nil unless the run sent
---it before the link closed.
---@return table?
function Source:outcome()
  if self.path then
    return directory.read(self.path .. "/result.json", true)
  elseif self.ending and has_ended(self.ending) then
    local told, text = pcall(self.ending.wait, self.ending)
    self.ending, self.told = nil, told and text and directory.parse(text, "result.json") or nil
    self.linked = self.linked and not self.told
  end
  return self.told
end

---@return boolean
function Source:is_live()
  return self.path and guest.is_live(self.path) or (not self.path and self.linked)
end

---Calls `action`, and returns nil in place of an error if the run is gone.
---@param action function a call to the run
---@return any
function Source:attempt(action, ...)
  if self.ending and self:outcome() then -- a call would break the link before that was read
    return nil
  end
  local done, value = pcall(action, ...)
  if done then
    return value
  elseif not means_gone(value) then
    error(value, 0)
  end
  self.linked = false
end

---@param method string
---@param args any
---@return any
function Source:call(method, args)
  return self:attempt(ops.rpc.call, "main", method, args, { timeout = ANSWER_TIMEOUT })
end

---Calls the run, unless a call with the same key is still pending. Returns the answer if it arrives
---in time.
---@param key string identifies the call
---@param within number
---@param method string
---@param args any
---@return any
function Source:consult(key, within, method, args)
  local open = self.open[key]
  local call = open or ops.rpc.call("main", method, args, { async = true })
  self.open[key] = call
  if future.gather({ call }, 1, open and 0 or within) then
    self.open[key] = nil
    return call:wait()
  end
end

---Fetches part of a file over the link. After the first snapshot, a slow answer is left for the
---next refresh.
---@param part { name: string, offset: integer, limit: integer }
---@return { text: string, size: integer }?
function Source:fetch(part)
  if not self.settled then
    return self:call("coord.range", part)
  end
  local key = ("%s %d %d"):format(part.name, part.offset, part.limit)
  return self:attempt(self.consult, self, key, READ_TIMEOUT, "coord.range", part)
end

---A part of one of the run's records: see `directory.range`.
---@param name string
---@param offset integer
---@param limit integer
---@return string text
---@return integer size of the whole file
function Source:read(name, offset, limit)
  local part = self.path and directory.range(self.path, name, offset, limit)
    or self:fetch { name = name, offset = offset, limit = limit }
    or { text = "", size = offset }
  return part.text, part.size
end

---The whole lines of a record from `offset` on: about `limit` bytes, or one line that is longer.
---@param name string
---@param offset? integer by default, where the last `limit` bytes begin
---@param limit integer
---@param ended? boolean the file is complete, so a last line needs no newline
---@return string text
---@return integer offset of what follows
function Source:lines(name, offset, limit, ended)
  local from = offset or math.max(select(2, self:read(name, 0, 0)) - limit - 1, 0)
  local text, size = self:read(name, from, offset and limit or limit + 1)
  while from + #text < size and not text:find("\n", 1, true) do
    local more = self:read(name, from + #text, limit)
    text, size = text .. more, more == "" and 0 or size
  end
  local last = ended and from + #text >= size and #text or (text:match("^.*\n()") or 1) - 1
  local first = not offset and from > 0 and text:match("\n()") or 1
  return text:sub(first, last), from + last
end

---Like `lines`, for a worker's log.
---@param worker string
---@param offset? integer
---@param limit integer
---@param ended? boolean
---@return string text
---@return integer offset
function Source:log(worker, offset, limit, ended)
  if ended == nil then
    ended = not self:is_live()
  end
  return self:lines(directory.log_name(worker), offset, limit, ended)
end

---The workers that have a log, in order.
---@return string[]
function Source:logs()
  local workers = self.path and directory.logs(self.path) or self:call("coord.logs") or {}
  table.sort(workers, names.before)
  return workers
end

---@param options coord.SnapshotOptions
function Source:ask(options)
  local first = not self.answer
  local fresh = not (self.measured or options.quick)
  local question = { waits = options.waits ~= false, fresh = fresh }
  local within = first and ANSWER_TIMEOUT
    or fresh and MEASURE_TIMEOUT
    or options.within
    or REFRESH_TIMEOUT
  self.measured = self.measured or fresh
  local answer = self:consult("view", within, "coord.view", question)
  if answer then
    self.answer, self.answered_at = answer, engine.now()
  elseif first then
    errors.raise("timeout", "the run has not answered in %d s", ANSWER_TIMEOUT)
  end
end

local LISTS = "victims groups hosts workers queues metrics waits others cycles events"
  .. " outages stragglers"

---Fills in the snapshot's derived fields.
---@param snapshot table
---@param latest coord.LatestMetrics
---@return coord.Snapshot
local function complete(snapshot, latest)
  for field in LISTS:gmatch("%S+") do
    snapshot[field] = tables.list(snapshot[field] or {})
  end
  local groups, hosts, counted = {}, {}, {}
  snapshot.groups = tables.list(tables.map(snapshot.groups, function(group)
    return tables.copy(group, { states = {} })
  end))
  for _, group in ipairs(snapshot.groups) do
    groups[group.name] = group
    group.topology = not (group.topology or {}).unused and group.topology or nil
  end
  for _, host in ipairs(snapshot.hosts) do
    hosts[host.name], host.state = host, host.state or "joined"
    host.workers, host.cpu, host.memory = 0, nil, nil
  end
  for _, worker in ipairs(snapshot.workers) do
    local states, host = (groups[worker.group] or { states = {} }).states, hosts[worker.host]
    states[worker.state] = (states[worker.state] or 0) + 1
    worker.steps_per_second = snapshot.live and latest:step_rate(worker.name) or nil
    if host then
      host.workers = host.workers + 1
    end
    if host and worker.memory and not counted[host.name .. " " .. worker.pid] then
      counted[host.name .. " " .. worker.pid] = true -- workers may share a process
      host.cpu, host.memory =
        (host.cpu or 0) + (worker.cpu or 0), (host.memory or 0) + worker.memory
    end
  end
  snapshot.format = directory.FORMAT
  return snapshot
end

---@class coord.SnapshotOptions
---@field within? number the timeout in seconds, for snapshots after the first
---@field quick? boolean true does not wait for the run's first measurements
---@field waits? boolean false does not ask a live run who waits for whom
---@field metrics? boolean false leaves them out

---@param options? coord.SnapshotOptions
---@return coord.Snapshot
function Source:snapshot(options)
  options = options or {}
  local before, sample_at = self.answered_at, 0
  if self.linked and not before and options.metrics ~= false then
    self.latest:catch_up(self) -- so that even the first snapshot has step rates
    sample_at = next(self.latest.steps)
        and not options.quick
        and engine.now() + metrics.SAMPLE_INTERVAL
      or 0
  end
  if self.linked then
    self:attempt(self.ask, self, options)
  end
  local rest = sample_at - engine.now()
  if self.linked and rest > 0 then
    self:attempt(ops.worker.sleep, rest)
  end
  local stale = self.linked and before and self.answered_at == before
  if not (stale and not self.path) then -- with --join, the files come over the stalled link too
    self.history:catch_up(self)
    if options.metrics ~= false then
      self.latest:catch_up(self)
    end
  end
  local snapshot = {}
  local told = not self.path and self:outcome()
  if told then
    snapshot = self.history:ending(told)
    snapshot.run_dir = (self.answer or {}).run_dir
  elseif self.linked or (self.answer and (not self.path or self:is_live())) then
    tables.copy(self.answer, snapshot)
    snapshot.live, snapshot.simulated = self:is_live(), false
    snapshot.status = self.linked and snapshot.status or snapshot.live and "stopping" or "ended"
    snapshot.stale = stale and engine.now() - self.answered_at or nil
  elseif self.path then
    snapshot = self.history:snapshot(self.path)
  else
    errors.raise("not_found", "the run has ended")
  end
  snapshot.began, snapshot.events = self.history.began, self.history:recent()
  snapshot.metrics = options.metrics ~= false and self.latest.points or nil
  self.settled = true
  return complete(snapshot, self.latest)
end

---Who sends to whom in a group, over its topology's whole period.
---@param group coord.GroupView
---@return integer[][] pairs of ranks
---@return boolean complete false if there are too many, and these are the lowest ranks'
function view.edges(group)
  local shape = group.topology or {}
  local rounds_of = shape.name and topology.named[shape.name]
  if not rounds_of then
    return shape.edges or {}, shape.edges ~= nil and not shape.partial
  end
  return topology.edges(group.count, MOST_EDGES, function(rank)
    return rounds_of(rank, group.count, shape.peers)
  end)
end

return view

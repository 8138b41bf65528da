-- The engine's records (engine/core/client/trace.h) made into `trace.json`: a process for each
-- host, a thread for each worker, and a slice for each call. It is written one event a line.
local directory = require "coord.rundir.directory"
local fields = require "coord.script.fields"
local json = require "coord.json"
local names = require "coord.runtime.names"
local tables = require "coord.runtime.tables"
local tally = require "coord.diagnose.trace.tally"

local timeline = {}

timeline.FILE, timeline.FORMAT = directory.TRACE[1], 1
-- What Perfetto can open in a browser, with room to spare.
timeline.MOST_CALLS = 4000000
-- The bytes of records that may wait on disk to be taken.
timeline.MOST_SPOOLED = 1 << 30

local BATCH, RECORD = "<I4I4i8I4I4", "<I2I2I4i8i8i8i8"
local BATCH_SIZE, RECORD_SIZE = BATCH:packsize(), RECORD:packsize()
local HELLO, BEGIN, END_AT_ONCE = 0, 1, 3
local MOST_LABELS = 10000
local SLICE = ',\n{"ph":"X",%s,%s,"ts":%.3f,"dur":%.3f,"args":{"bytes":%d%s}}'

---A description that many calls share.
---@class coord.Label
---@field title string such as "barrier.wait step"
---@field object string the same for every call on one object
---@field verb string
---@field meets boolean it is a barrier's or a team's
---@field callee? string
---@field fields string as JSON

---One worker on one host. Calls that overlap are in lanes of their own.
---@class coord.WorkerTrack
---@field worker string
---@field pid integer
---@field place integer by group and rank
---@field lanes { fields: string, busy: boolean, free_at: integer }[]

---One attachment of a worker.
---@class coord.TraceStream
---@field track coord.WorkerTrack
---@field host string
---@field attempt integer
---@field serial integer of its latest batch
---@field open table<integer, coord.Span> by the call's number

---@class coord.Span
---@field label coord.Label
---@field worker string
---@field from integer nanoseconds since the run began
---@field to integer
---@field bytes integer
---@field meeting? integer
---@field culprit? string
---@field failure? string
---@field lane table

---@class coord.Timeline
---@field file file*
---@field problem? string why it could not be written
---@field origin integer the coordinator's clock as the run began
---@field offsets table<string, integer> by host: how far its clock is ahead of the coordinator's
---@field endings table<string, integer> by worker and attempt, on the coordinator's clock
---@field own_host string the coordinator's host
---@field calls integer
---@field dropped integer batches
---@field latest integer
---@field full? boolean
---@field tally coord.TraceTally
---@field streams table<string, coord.TraceStream> by node and worker id
---@field current table<string, string> by worker, the key of its stream
---@field peers table<integer, string> workers by what a record's `peer` has for them
---@field tracks table<string, coord.WorkerTrack>
---@field groups table<string, integer>
---@field pids table<string, integer>
---@field labels table<string, coord.Label>
---@field counts { labels: integer, pids: integer, threads: integer, groups: integer }
local Timeline = {}
Timeline.__index = Timeline

---@param folder string the run directory
---@param own_host string
---@param origin number in seconds
---@return coord.Timeline?
---@return string? problem
function timeline.new(folder, own_host, origin)
  local file, problem = io.open(folder .. "/" .. timeline.FILE, "wb")
  if not file then
    return nil, problem
  end
  local self =
    setmetatable({ file = file, own_host = own_host, origin = math.floor(origin * 1e9) }, Timeline)
  for field in ("offsets endings streams current peers tracks groups pids labels"):gmatch("%S+") do
    self[field] = {}
  end
  self.counts = { labels = 0, pids = 0, threads = 0, groups = 0 }
  self.calls, self.dropped, self.latest, self.tally = 0, 0, 0, tally.new()
  local about = { ph = "M", name = "coord", pid = 0, tid = 0, args = { format = timeline.FORMAT } }
  self:write('{"traceEvents":[\n' .. json.encode(about))
  return self
end

---@param text string
function Timeline:write(text)
  if not self.problem then
    self.problem = select(2, self.file:write(text))
  end
end

function Timeline:flush()
  self.problem = self.problem or select(2, self.file:flush())
end

---@param kind "process" | "thread"
---@param ids { pid: integer, tid: integer }
---@param name string
---@param place integer
function Timeline:name(kind, ids, name, place)
  for i, args in ipairs { { name = name }, { sort_index = place } } do
    local event = { ph = "M", pid = ids.pid, tid = ids.tid, args = args }
    event.name = kind .. (i == 1 and "_name" or "_sort_index")
    self:write(",\n" .. json.encode(event))
  end
end

---@param worker string
---@param host string
---@return coord.WorkerTrack
function Timeline:track(worker, host)
  local counts, key = self.counts, host .. " " .. worker
  if not self.pids[host] then
    counts.pids = counts.pids + 1
    self.pids[host] = counts.pids
    self:name("process", { pid = counts.pids, tid = 0 }, host, counts.pids)
  end
  if not self.tracks[key] then
    local group, rank = worker:match("^([^/]*)/?(%d*)")
    counts.groups = counts.groups + (self.groups[group] and 0 or 1)
    self.groups[group] = self.groups[group] or counts.groups
    local place = self.groups[group] * fields.MOST_WORKERS + (math.tointeger(rank) or 0)
    self.tracks[key] = { worker = worker, pid = self.pids[host], place = place, lanes = {} }
  end
  return self.tracks[key]
end

---The first lane that is free.
---@param track coord.WorkerTrack
---@return table
function Timeline:lane(track)
  for _, lane in ipairs(track.lanes) do
    if not lane.busy then
      return lane
    end
  end
  self.counts.threads = self.counts.threads + 1
  local ids, number = { pid = track.pid, tid = 10000 + self.counts.threads }, #track.lanes + 1
  local name = number > 1 and ("%s (%d)"):format(track.worker, number) or track.worker
  self:name("thread", ids, name, track.place)
  track.lanes[number] = { fields = ('"pid":%d,"tid":%d'):format(ids.pid, ids.tid), free_at = 0 }
  return track.lanes[number]
end

---@param words string
---@return coord.Label
function Timeline:label(words)
  if self.counts.labels == MOST_LABELS then
    self.labels, self.counts.labels = {}, 0
  end
  local kind, verb, name, callee = ("zzzz"):unpack(words)
  local title = ("%s.%s%s"):format(kind, verb, name ~= "" and " " .. name or "")
  local is_group = not callee:find("/") and callee ~= "main" -- of one worker
  self.counts.labels = self.counts.labels + 1
  self.labels[words] = {
    title = title,
    object = kind .. " " .. name,
    verb = verb,
    meets = (kind == "barrier" or kind == "team") and verb ~= "send" and verb ~= "recv",
    callee = callee ~= "" and callee .. (is_group and "/0" or "") or nil,
    fields = ('"cat":%s,"name":%s'):format(json.encode(kind), json.encode(title)),
  }
  return self.labels[words]
end

---@param span coord.Span
---@param to integer
function Timeline:finish(span, to)
  local lane, more = span.lane, ""
  span.to = math.max(to, span.from)
  lane.busy, lane.free_at, self.latest = false, span.to, math.max(self.latest, span.to)
  if span.culprit then
    more = ',"waited_for":' .. self.tally:quoted(span.culprit)
  end
  if span.failure then
    more = ('%s,"outcome":%s'):format(more, json.encode(span.failure))
  end
  local start, length = span.from / 1e3, (span.to - span.from) / 1e3
  self:write(SLICE:format(span.label.fields, lane.fields, start, length, span.bytes, more))
  self.calls = self.calls + 1
  self.tally:add(span)
end

---Ends the calls that a worker was in when it went.
---@param stream coord.TraceStream
---@param otherwise integer when, if that is not known
function Timeline:abandon(stream, otherwise)
  local key = stream.track.worker .. " " .. stream.attempt
  for _, call in ipairs(tables.sorted_keys(stream.open)) do
    local span = stream.open[call]
    span.failure, span.culprit = "unfinished", span.label.callee
    self:finish(span, self.endings[key] and self.endings[key] - self.origin or otherwise)
  end
  stream.open, self.endings[key] = {}, nil
end

---@param batch { key: string, worker: integer, node: integer }
---@param attempt integer
---@param time integer on its own clock
---@param words string
---@return coord.TraceStream
function Timeline:greet(batch, attempt, time, words)
  local worker, host = ("zz"):unpack(words)
  host = host ~= "" and host or self.own_host
  local at, before = time - self.origin - (self.offsets[host] or 0), self.current[worker]
  if self.streams[before] then
    self:abandon(self.streams[before], at)
    self.streams[before] = nil
  end
  local track = self:track(worker, host)
  local stream = { track = track, host = host, attempt = attempt, serial = 0, open = {} }
  self.streams[batch.key], self.current[worker] = stream, batch.key
  self.peers[batch.worker + 1] = worker
  if batch.node >> 32 ~= 0 then -- a process of several workers is known by the first
    self.peers[batch.node] = self.peers[batch.node] or worker
  end
  local instant = ',\n{"ph":"i","s":"t","cat":"worker","name":"attached",%s,"ts":%.3f,"args":%s}'
  local args = json.encode { attempt = attempt }
  self:write(instant:format(self:lane(track).fields, math.max(at, 0) / 1e3, args))
  return stream
end

---Takes one batch of records.
---@param text string
function Timeline:take(text)
  local _, worker, node, serial, dropped, at = BATCH:unpack(text)
  local batch = { key = node .. " " .. worker, worker = worker, node = node }
  local stream = serial > 0 and self.streams[batch.key] or nil
  if serial > 0 and (not stream or serial <= stream.serial) then
    return
  elseif stream and dropped > 0 then -- the ends of its calls may have been among those
    self.dropped = self.dropped + dropped
    self:abandon(stream, 0)
  end
  while at <= #text do
    local kind, size, call, time, bytes, meeting, peer = RECORD:unpack(text, at)
    local words = text:sub(at + RECORD_SIZE, at + RECORD_SIZE + size - 1)
    at = at + RECORD_SIZE + size
    stream = kind == HELLO and self:greet(batch, call, time, words) or assert(stream)
    stream.serial, time = serial, time - self.origin - (self.offsets[stream.host] or 0)
    local span = stream.open[call]
    if kind == BEGIN then
      local lane = self:lane(stream.track)
      lane.busy, stream.open[call] =
        true, {
          label = self.labels[words] or self:label(words),
          worker = stream.track.worker,
          from = math.max(time, lane.free_at),
          bytes = bytes,
          meeting = meeting ~= 0 and meeting or nil,
          lane = lane,
        }
    elseif span and kind ~= HELLO then
      local failure, culprit = ("zz"):unpack(words)
      stream.open[call], span.bytes = nil, span.bytes + bytes
      span.failure = failure ~= "" and failure or nil
      span.meeting = meeting ~= 0 and meeting or span.meeting
      if kind ~= END_AT_ONCE and (span.failure or not span.meeting) then
        culprit = span.label.callee or culprit ~= "" and culprit or self.peers[peer]
        span.culprit = culprit ~= span.worker and culprit or nil
      end
      self:finish(span, time)
    end
  end
end

---Whether this is one whole batch.
---@param text any
---@return boolean
function timeline.is_batch(text)
  return type(text) == "string" and #text > BATCH_SIZE and ("<I4"):unpack(text) == #text
end

---Takes the next batch of a file of them.
---@param spool file*
---@return boolean taken false at its end
function Timeline:take_from(spool)
  local head = spool:read(4) or ""
  local text = #head == 4 and head .. (spool:read(("<I4"):unpack(head) - 4) or "")
  if not timeline.is_batch(text) then
    return false
  elseif self.calls >= timeline.MOST_CALLS then
    self.full = true
  elseif not pcall(self.take, self, text) then -- a worker can write over its own batch
    self.dropped = self.dropped + 1
  end
  return true
end

---Ends the file.
---@param now? integer the coordinator's clock
function Timeline:close(now)
  for _, worker in ipairs(tables.sorted_keys(self.full and {} or self.current, names.before)) do
    self:abandon(self.streams[self.current[worker]], now and now - self.origin or self.latest)
  end
  self:write('\n],"displayTimeUnit":"ms"}\n')
  self.problem = self.problem or select(2, self.file:close())
end

return timeline

-- Who kept the others waiting. A wait is charged to the worker that ended it; and where that one
-- was itself waiting meanwhile, to whoever ended that wait, and so on to the source.
--
-- Calls come in no order across workers, so they are judged a window at a time, each beside the one
-- before it and the one after.
local errors = require "coord.runtime.errors"
local json = require "coord.json"

local tally = {}

local WINDOW = 20000
-- A wait is followed through this many others at most; what is left stays with the last.
local MOST_STEPS = 64
local MOST_OBJECTS, MOST_TITLES, MOST_ABSENT = 1000, 32, 8

---@class coord.Account in nanoseconds
---@field worker string
---@field caused integer
---@field directly integer
---@field waited integer
---@field titles table<string, integer> what `caused` was spent in
---@field title_count integer

---@class coord.Hold: coord.Span
---@field till? integer when its culprit let it go

---@class coord.TraceTally
---@field windows coord.Hold[][] the one before, the one to be judged, and the one that fills
---@field accounts table<string, coord.Account>
---@field members table<string, table<string, true>> by barrier or team
---@field objects integer
---@field quotes table<string, string>
local Tally = {}
Tally.__index = Tally

---@return coord.TraceTally
function tally.new()
  local self = { windows = { {}, {}, {} }, accounts = {}, members = {}, objects = 0, quotes = {} }
  return setmetatable(self, Tally)
end

---A worker's name as JSON.
---@param worker string
---@return string
function Tally:quoted(worker)
  self.quotes[worker] = self.quotes[worker] or json.encode(worker)
  return self.quotes[worker]
end

---@param worker string
---@return coord.Account
function Tally:account(worker)
  self.accounts[worker] = self.accounts[worker]
    or { worker = worker, caused = 0, directly = 0, waited = 0, titles = {}, title_count = 0 }
  return self.accounts[worker]
end

---@param span coord.Span
function Tally:enrol(span)
  local object = span.label.object
  if not self.members[object] and self.objects < MOST_OBJECTS then
    self.members[object], self.objects = {}, self.objects + 1
  end
  if self.members[object] then
    self.members[object][span.worker] = span.label.verb ~= "leave" or nil
  end
end

---@param span coord.Span
function Tally:add(span)
  local filling = self.windows[3]
  if span.label.meets then
    self:enrol(span)
  end
  if span.meeting or span.culprit or span.failure then
    filling[#filling + 1] = span --[[@as coord.Hold]]
  end
  if #filling == WINDOW then
    self:judge()
  end
end

---Names the culprit of each wait at a barrier or a collective: the last to come.
---@param windows coord.Hold[][]
---@return table<string, coord.Hold[]> by worker, those with a culprit, as they were let go
---@return table<string, table<string, true>> by object, who failed there
local function resolve(windows)
  local last, waits, failed = {}, {}, {}
  for _, window in ipairs(windows) do
    for _, span in ipairs(window) do
      local meeting = not span.failure and span.meeting
      if meeting and (not last[meeting] or span.from > last[meeting].from) then
        last[meeting] = span
      elseif span.failure then
        failed[span.label.object] = failed[span.label.object] or {}
        failed[span.label.object][span.worker] = true
      end
    end
  end
  for _, window in ipairs(windows) do
    for _, span in ipairs(window) do
      local latest = not span.failure and last[span.meeting or false]
      if latest and latest.worker ~= span.worker and latest.from > (span.till or span.from) then
        span.culprit, span.till = latest.worker, math.min(latest.from, span.to)
      end
      if span.failure and span.label.meets and failed[span.label.object][span.culprit or false] then
        span.culprit = nil -- it was lost while it waited there too
      elseif span.culprit then
        span.till, waits[span.worker] = span.till or span.to, waits[span.worker] or {}
        table.insert(waits[span.worker], span) -- a worker's calls come in the order of their ends
      end
    end
  end
  return waits, failed
end

---@param waits coord.Hold[]
---@param time integer
---@return integer index of the last that had ended by then, or 0
local function last_before(waits, time)
  local low, high = 0, #waits
  while low < high do
    local middle = (low + high + 1) // 2
    if waits[middle].to <= time then
      low = middle
    else
      high = middle - 1
    end
  end
  return low
end

---@param worker string
---@param title string
---@param time integer
function Tally:book(worker, title, time)
  local account = self:account(worker)
  account.caused = account.caused + time
  if not account.titles[title] and account.title_count < MOST_TITLES then
    account.titles[title], account.title_count = 0, account.title_count + 1
  end
  account.titles[title] = account.titles[title] and account.titles[title] + time
end

---Charges the time from `from` to `till`. Only a wait of the culprit's that ended within it can be
---why the culprit was late.
---@param case { waits: table<string, coord.Hold[]>, title: string, steps: integer, victim: string }
---@param culprit string
---@param from integer
---@param till integer
function Tally:charge(case, culprit, from, till)
  local waits, own = case.waits[culprit] or {}, till - from
  for i = last_before(waits, till), 1, -1 do
    local wait = waits[i]
    if wait.to <= from or case.steps == MOST_STEPS then
      break
    end
    local start, finish = math.max(wait.from, from), math.min(wait.till or wait.to, till)
    case.steps = case.steps + 1
    if finish > start and wait.culprit ~= case.victim then
      own, till = own - (finish - start), start
      self:charge(case, wait.culprit, start, finish)
    end
  end
  self:book(culprit, case.title, own)
end

---The workers that have used a barrier or a team, and had not arrived when others gave up.
---@param object string
---@param present table<string, true>
---@return string[]
function Tally:absent(object, present)
  local absent = {}
  for worker in pairs(self.members[object] or {}) do
    absent[#absent + 1] = not present[worker] and worker or nil
  end
  return #absent <= MOST_ABSENT and absent or {}
end

function Tally:judge()
  local waits, failed = resolve(self.windows)
  local case, absent = { waits = waits }, {}
  for _, span in ipairs(self.windows[2]) do
    local object, culprits = span.label.object, nil
    if span.failure and span.label.meets and not span.culprit then
      absent[object] = absent[object] or self:absent(object, failed[object])
      culprits = absent[object]
    end
    if span.culprit then
      local account, time = self:account(span.culprit), span.till - span.from
      case.title, case.steps, case.victim = span.label.title, 0, span.worker
      account.directly = account.directly + time
      self:account(span.worker).waited = self:account(span.worker).waited + time
      self:charge(case, span.culprit, span.from, span.till)
    end
    for _, culprit in ipairs(culprits or {}) do
      local account, time = self:account(culprit), (span.to - span.from) // #culprits
      account.directly = account.directly + time
      self:account(span.worker).waited = self:account(span.worker).waited + time
      self:book(culprit, span.label.title, time)
    end
  end
  self.windows = { self.windows[2], self.windows[3], {} }
end

---@class coord.Culprit in seconds
---@field worker string
---@field kept_waiting number
---@field directly number
---@field waited number
---@field mostly? string

---Judges what is left, and lists the workers, those who kept the others waiting longest first.
---@return coord.Culprit[]
function Tally:close()
  self:judge()
  self:judge()
  local list = {}
  for i, worker in ipairs(errors.names(self.accounts)) do
    local account, mostly = self.accounts[worker], nil
    for _, title in ipairs(errors.names(account.titles)) do
      mostly = account.titles[title] > (account.titles[mostly] or 0) and title or mostly
    end
    list[i] = { worker = worker, mostly = mostly, waited = account.waited / 1e9 }
    list[i].kept_waiting, list[i].directly = account.caused / 1e9, account.directly / 1e9
  end
  table.sort(list, function(a, b)
    return a.kept_waiting > b.kept_waiting
      or (a.kept_waiting == b.kept_waiting and a.worker < b.worker)
  end)
  return list
end

return tally

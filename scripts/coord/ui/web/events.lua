-- A run's events in words.
local json = require "coord.json"
local names = require "coord.runtime.names"
local tables = require "coord.runtime.tables"

---@type table<string, fun(event: table): string>
local WORDS = {}

function WORDS.run(event)
  return event.resumed and "resumed" or event.status
end

function WORDS.host(event)
  return ("%s %s%s"):format(event.host, event.state, event.reason and ": " .. event.reason or "")
end

function WORDS.restart(event)
  return ("%s: %s"):format(event.worker, event.message)
end

function WORDS.signal(event)
  return event.signal
end

function WORDS.stall(event)
  local wait = event.waits[1]
  local seconds = names.duration(wait.seconds)
  return ("%s had waited %s for %s"):format(names.brief(wait.workers), seconds, wait.what)
end

function WORDS.straggler(event)
  local seconds, of = names.duration(event.seconds), names.duration(event.of)
  return ("%s had kept the others waiting for %s of %s"):format(event.worker, seconds, of)
end

function WORDS.deadlock(event)
  return names.brief(event.workers)
end

function WORDS.policy(event)
  return ("%s has a new %s policy"):format(event.group or "the run", event.kind)
end

---@param event table
---@return string
local function fields_of(event)
  local rest = tables.copy(event)
  rest.format, rest.time, rest.event = nil, nil, nil
  return json.encode(rest)
end

---@param snapshot coord.Snapshot
---@return { seconds: number?, event: string, text: string }[] events the latest first
return function(snapshot)
  local told, joined = {}, 0
  for i = #snapshot.events, 1, -1 do
    local event = snapshot.events[i]
    local known, text = pcall(WORDS[event.event], event)
    joined = event.event == "host" and event.state == "joined" and joined + 1 or 0
    if joined > 1 then -- consecutive joins share a line
      told[#told], text = nil, ("%s and %d more joined"):format(event.host, joined - 1)
    end
    told[#told + 1] = {
      seconds = snapshot.began and tonumber(event.time) and event.time - snapshot.began,
      event = event.event,
      text = known and text or fields_of(event),
    }
  end
  return told
end

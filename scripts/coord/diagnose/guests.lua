-- What is known of a run's guests: which of them could act on the run, and what they wait for.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local tables = require "coord.runtime.tables"

local guests = {}

-- A guest that is outside coord does not answer, so a survey gives them no longer than this.
local ANSWER_WITHIN = 0.2

---@type table<string, true> those that only watch the run, or stand by as spares
local passive = {}
---Those that have had a long wait, each with the last question that it was asked.
---@type table<string, { call: coord.Future, deadline: number } | false>
local questions = {}

---Notes that a guest, such as `coord top`, will give no worker what it waits for.
---@param run coord.Run
---@param name string
function guests.note_passive(run, name)
  if not passive[name] then
    run:catch_up() -- its call can overtake the news that it has attached
    passive[name] = run.attached[name]
    run:notify("standstill")
  end
end

---@param name string of any client that has waited for a while
function guests.note_waiting(name)
  if name:find("^guest/") then
    questions[name] = questions[name] or false
  end
end

---@param run coord.Run
---@param name string of any client that has gone
function guests.forget(run, name)
  if name:find("^guest/") then
    passive[name], questions[name] = nil, nil
    run:notify("standstill")
  end
end

---Whether any guest is attached, other than the passive ones and the hosts' agents.
---@param run coord.Run
---@return boolean
function guests.could_act(run)
  local agents = {}
  for _, host in ipairs(run.model.hosts) do
    agents[host.agent] = true
  end
  for name in pairs(run.attached) do
    if name:find("^guest/") and not agents[name] and not passive[name] then
      return true
    end
  end
  return false
end

---A command's own calls to the coordinator are left out. A guest's call may be meant to take hours,
---so none is a stall.
---@param answer table
---@return table answer
local function users_waits(answer)
  local waits = {}
  for _, wait in ipairs(answer.waits) do
    if not (wait.what and wait.what:find("^the answer to 'coord%.")) then
      waits[#waits + 1] = tables.copy(wait, { open_ended = wait.what and true })
    end
  end
  return { waits = waits, place = answer.place }
end

---Asks the guests that have had a long wait. One that has left a question unanswered for long is
---neither asked again nor waited for, so an idle one costs nothing.
---@return table<string, table> answers by guest, as `inquiry.ask` gives them for workers
function guests.ask()
  local calls, answers, now = {}, {}, engine.now()
  for _, name in ipairs(errors.names(questions)) do
    local last = questions[name]
    if not passive[name] and (not last or future.settled(last.call)) then
      local call = ops.rpc.call(name, "coord.waits", nil, { async = true })
      questions[name] = { call = call, deadline = now + ANSWER_WITHIN }
    end
    calls[name] = not passive[name] and questions[name] or nil
  end
  for _, name in ipairs(errors.names(calls)) do
    local call, left = calls[name].call, calls[name].deadline - engine.now()
    if future.gather({ call }, 1, math.max(left, 0)) and not future.fault(call) then
      answers[name] = users_waits(call:wait())
    end
  end
  return answers
end

return guests

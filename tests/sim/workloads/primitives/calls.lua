-- Calls between workers. Each has a label of its own, which its handler writes down.
local coord = require "coord"
local journal = require "journal"
local values = require "values"

local workload = {}

local function raises(label)
  return label:find("7$") ~= nil
end

local function echo(value, caller)
  journal.note("ran", (values.read(value)), caller)
  if math.random(3) == 1 then
    journal.pause()
  end
  assert(not raises(value.label), "as was asked")
  return value
end

local function patience()
  return math.random(2) == 1 and {} or journal.briefly()
end

function workload.run(_, plan)
  local function call(target, options)
    local label = values.label()
    journal.call("call", { target, label }, options, function()
      return values.lend(label, function(value)
        return coord.call(target, "echo", value, options)
      end)
    end, values.read)
  end
  local function one()
    call("w/" .. math.random(0, plan.count - 1), patience())
  end
  local function several()
    local target, tasks = "w/" .. math.random(0, plan.count - 1), {}
    for i = 1, 3 do
      tasks[i] = coord.spawn(pcall, call, target, patience())
    end
    for _, task in ipairs(tasks) do
      assert(task:wait())
    end
  end
  local function all()
    local label, options = values.label(), math.random(2) == 1 and {} or { timeout = 0.002 }
    journal.call("call_all", { label }, options, function()
      return values.lend(label, function(value)
        return coord.call_all("w", "echo", value, options)
      end)
    end, function(replies)
      for i, reply in ipairs(replies) do
        replies[i] = { reply.worker, reply.ok and values.read(reply.value) or reply.error.code }
      end
      return replies
    end)
  end
  journal.pause()
  coord.handle("echo", echo)
  journal.wander(9, { one, one, one, several, all })
  coord.sleep(math.random() * 0.01)
end

-- Where each call ran, by its label and the worker's name; and checks that it did at most once.
local function runs_of(history)
  local runs = {}
  for _, ran in ipairs(history:notes_of("ran")) do
    local key = ran[1] .. " " .. ran.life.name
    history:expect(not runs[key], ran.at, "the call %s ran for a second time", key)
    runs[key] = ran
  end
  return runs
end

-- A worker that is replaced can fail each call that was made before its caller knew, and no other.
local function check_loss(history, call, target, known)
  if call.life.state == "lost" or history:gone_for_good(target, call) then
    return
  end
  local ended = 0
  for _, life in ipairs(history:lives_of(target, call.life.epoch)) do
    ended = ended + (history.ending(life) < call.to and 1 or 0)
  end
  local key = call.life.who .. " " .. target
  known[key] = known[key] or { count = 0, at = 0 }
  if call.from > known[key].at then
    known[key] = { count = known[key].count + 1, at = call.to }
  end
  history:expect(known[key].count <= ended, call.to, "%s is said to be lost, but is not", target)
end

local function check_answer(history, call, target, label, answer, runs, known)
  local ran = runs[label .. " " .. target]
  if ran then
    history:expect(ran[2] == call.life.name, ran.at, "the handler was told of another caller")
  end
  if answer == "peer_lost" then
    check_loss(history, call, target, known)
  elseif answer == "remote" and not raises(label) then
    local stopped = ran
      and (
        ran.life.state == "interrupted"
        or ran.life.state == "lost"
        or ran.life.unseen
        or ran.life.faults.stop
      )
    history:expect(stopped, call.to, "the handler did not raise")
  elseif answer == "timeout" then
    history:expect(call.timeout, call.to, "a call with no timeout timed out")
  elseif answer and answer ~= "cancelled" and answer ~= "stopped" then
    local right = ran and ran.at < call.to and answer == (raises(label) and "remote" or label)
    history:expect(right, call.to, "%s is not the answer of %s to %s", answer, target, label)
  end
  return ran
end

function workload.check(history, plan)
  local runs, known, latest = runs_of(history), {}, {}
  for _, call in ipairs(history.calls) do
    if call.op == "call" then
      local target, label = table.unpack(call.args)
      local answer = call.results and call.results[1] or call.code
      local ran = check_answer(history, call, target, label, answer, runs, known)
      local pair = ran and call.life.who .. " " .. ran.life.who
      if pair then
        history:expect(
          ran.at > (latest[pair] or 0),
          ran.at,
          "this call began before an earlier one"
        )
        latest[pair] = ran.at
      end
    end
    for rank = 0, call.op == "call_all" and call.results and plan.count - 1 or -1 do
      local target, answer = table.unpack(call.results[1][rank + 1])
      history:expect(target == "w/" .. rank, call.to, "the replies are not by rank")
      check_answer(history, call, target, call.args[1], answer, runs, known)
    end
  end
end

return workload

-- An elastic team works through samples. Its state is a position in them, how often each has been
-- used, and a digest of the steps so far. A gradient also says which lives took part in it.
local coord = require "coord"
local journal = require "journal"
local sim = require "coord.sim"

local workload = {}

local SAMPLES, MOST_TRIES, BITS = 24, 400, 10
local LONG, PROMPT = 0.5, 0.25 -- seconds: a nap or a split, and what the others may lose to it
local GIVING_UP = { peer_lost = true, invalid = true }
local POSITION, DIGEST, USES = 1, 2, 2 -- in the state; a gradient has marks for a digest

function workload.plan(plan)
  plan.min_size = math.random(1, 3)
  plan.length = USES + SAMPLES + journal.one_of { 0, 0, 0, 0, 1500, 9000 }
  plan.step_timeout = not plan.network and journal.one_of { 0.008, 0.012, 600 } or 600
  plan.checkpoints = math.random(2) == 1
  plan.heals_itself = math.random(4) == 1
  plan.impatient = not plan.network and math.random(3) == 1
  plan.naps = plan.step_timeout < LONG and math.random(3) == 1
  local restarts_alone = plan.restart == "worker" or plan.restart == "ignore"
  plan.least = restarts_alone and plan.per_process == 1 and math.random(3) == 1 and 2 or nil
  plan.splits = not plan.network and math.random(4) == 1
  plan.min_size = plan.splits and math.random(2) == 1 and 1 or plan.min_size
  plan.span = 0.025
end

-- Two hosts stay apart for longer than any timeout, while both reach the coordinator.
local function split(run)
  local hosts = run:hosts()
  if #hosts > 2 then
    local seconds = journal.one_of { 0.05, LONG }
    sim.fault { kind = "cut", host = hosts[2].name, other = hosts[3].name, seconds = seconds }
  end
end

function workload.main(run, plan)
  if plan.splits then
    coord.sleep(math.random() * plan.span / 5)
    split(run)
  end
  for _ = 1, plan.least and not plan.network and 2 or 0 do
    coord.sleep(math.random() * plan.span)
    local count = math.random(plan.least, 5)
    if not run:wait("w", { async = true }):ready() then
      journal.note("scale", count)
      run:scale("w", count)
    end
  end
end

local function digest_with(digest, marks)
  return (digest * 31 + marks) % 1000003
end

local function summary(state)
  local uses = {}
  for i = 1, SAMPLES do
    uses[i] = state[USES + i]
  end
  return ("%d %d %s %d"):format(state[POSITION], state[DIGEST], table.concat(uses), state:sum())
end

-- Returns whether this member holds the state.
local function heal(team, state)
  local is_behind, source = {}, 0
  for _, rank in ipairs(team.behind) do
    is_behind[rank] = true
    source = source + (rank == source and 1 or 0)
  end
  local copy = coord.tensor("i64", state.shape):copy(state)
  local intact = not team.behind[1] or team:broadcast(copy, source)
  if intact and is_behind[team.rank] then
    state:copy(copy)
    team:healed()
  end
  return intact or not is_behind[team.rank]
end

local function begin(team, state, checkpoint, plan)
  local options = plan.impatient and math.random(8) == 1 and journal.briefly() or {}
  return journal.call("begin", { checkpoint or false }, options, function(given)
    given.step = checkpoint
    return team:begin(not plan.heals_itself and state or nil, given)
  end, function(steps)
    return steps, team.members, team.rank, team.epoch
  end)
end

-- Returns the gradient, if the step is committed.
local function take_step(team, state, mark, plan)
  local gradient, sample = coord.tensor("i64", { plan.length }), state[POSITION] + team.rank + 1
  gradient[DIGEST] = mark
  if sample <= SAMPLES then
    gradient[POSITION], gradient[USES + sample] = 1, 1
  end
  if plan.naps and math.random(20) == 1 then
    journal.note("nap")
    coord.sleep(LONG)
  end
  journal.pause()
  local options = plan.impatient and math.random(12) == 1 and journal.briefly() or {}
  local _, intact = journal.call("allreduce", {}, options, function(given)
    return team:allreduce(gradient, "sum", given)
  end)
  local vote = math.random(25) > 1
  options = plan.impatient and math.random(12) == 1 and journal.briefly() or {}
  local answered, committed = journal.call(
    "commit",
    { vote and intact == true, mark, gradient[DIGEST] },
    options,
    function(given)
      return team:commit(vote, given)
    end
  )
  return answered and committed and gradient
end

local function load_checkpoint(state, plan)
  local saved = plan.checkpoints and coord.store:get("checkpoint")
  if saved then
    state:copy(saved.state)
    return saved.steps
  end
end

function workload.run(w, plan)
  local team = coord.team("w", {
    elastic = true,
    min_size = plan.min_size,
    step_timeout = plan.step_timeout,
  })
  local state = coord.tensor("i64", { plan.length })
  state[DIGEST] = w.pid
  local checkpoint = load_checkpoint(state, plan)
  journal.note("loaded", checkpoint or 0, summary(state))
  for try = 1, MOST_TRIES do
    local begun, steps = begin(team, state, checkpoint, plan)
    if not begun and GIVING_UP[steps.code] then
      return
    elseif begun and plan.heals_itself and not heal(team, state) then
      journal.call("commit", { false, 0, 0 }, {}, function()
        return team:commit(false)
      end)
    elseif begun then
      journal.note("state", team.epoch, steps, summary(state))
      if state[POSITION] >= SAMPLES then
        return journal.note("done", summary(state))
      end
      local mark = ((w.attempt * 7 + try) % ((1 << BITS) - 1) + 1) << BITS * w.rank
      local gradient = take_step(team, state, mark, plan)
      if gradient then
        local digest = digest_with(state[DIGEST], gradient[DIGEST])
        state:axpy(1, gradient)
        state[DIGEST] = digest
      end
      if gradient and plan.checkpoints and team.rank == 0 and steps % 3 == 2 then
        coord.store:put("checkpoint", { state = state, steps = steps + 1 })
      end
    end
  end
  error("the team makes no progress")
end

-- The tries of each step, in order. A try is known by its epoch and its number of steps, since one
-- that fails ends its epoch.
local function tries_of(history)
  local tries, by_key, latest = {}, {}, {}
  for _, call in ipairs(history.calls) do
    if call.op == "begin" and call.results then
      local steps, members, rank, epoch = table.unpack(call.results)
      local key = epoch .. " " .. steps
      local try = by_key[key]
        or {
          epoch = epoch,
          steps = steps,
          members = members,
          votes = {},
          holders = {},
          held_from = {},
        }
      tries[#tries + 1], by_key[key] = not by_key[key] and try or nil, try
      try.began = math.min(try.began or call.to, call.to)
      local agrees = history.show(members) == history.show(try.members)
      history:expect(agrees, call.to, "the members disagree on who they are")
      history:expect(members[rank + 1] == call.life.name, call.to, "this is not its rank")
      history:expect(#members >= history.plan.min_size, call.to, "they are fewer than min_size")
      latest[call.life] = try
    elseif call.op == "commit" then
      table.insert(latest[call.life].votes, call)
    end
  end
  table.sort(tries, function(a, b)
    return a.epoch < b.epoch or a.epoch == b.epoch and a.steps < b.steps
  end)
  for _, note in ipairs(history:notes_of "state") do
    local try = by_key[note[1] .. " " .. note[2]]
    try.state, try.holders[#try.holders + 1] = try.state or note[3], note.life
    try.held_from[note.life] = note.at
    history:expect(try.state == note[3], note.at, "another member has %s", try.state)
  end
  return tries
end

local function check_votes(history, try)
  local marks, answers = 0, {}
  for _, vote in ipairs(try.votes) do
    marks = marks + vote.args[2]
    if vote.to then
      answers[vote.results and vote.results[1] or false] = vote
    end
  end
  try.marks, try.committed, try.failed = marks, answers[true], answers[false]
  if try.committed then
    local at = try.committed.to
    history:expect(not try.failed, at, "some have committed this step, and some have not")
    history:expect(#try.votes == #try.members, at, "it is committed without everyone's vote")
    for _, vote in ipairs(try.votes) do
      history:expect(vote.args[1], at, "it is committed, though %s was against", vote.life.who)
      history:expect(vote.args[3] == marks, at, "%s has other gradients", vote.life.who)
    end
  end
end

local function digest_of(try)
  return tonumber(try.state:match "^%d+ (%d+)")
end

local function follows(try, before)
  if try.steps == before.steps then
    return not before.committed and try.state == before.state
  end
  return try.steps == before.steps + 1
    and not before.failed
    and #before.votes == #before.members
    and digest_of(try) == digest_with(digest_of(before), before.marks)
end

local function was_loaded(history, try)
  for _, note in ipairs(history:notes_of "loaded") do
    if note[1] == try.steps and note[2] == try.state then
      return true
    end
  end
  return false
end

-- A team starts anew only when all who held its state have gone. If anything had been committed, it
-- starts from a checkpoint; unless the run has restarted, or the group had completed.
local function check_start(history, try, before)
  history:expect(was_loaded(history, try), try.began, "nobody had the state %s", try.state)
  local was_completed = false
  for _, life in ipairs(before.holders) do
    local lacks_it = history.ending(life) < try.began or before.held_from[life] > try.began
    history:expect(lacks_it, try.began, "%s has the state", life.who)
    was_completed = was_completed or life.state == "completed"
  end
  local is_new_work = history.plan.restart == "run" or was_completed
  local loses_nothing = before.steps == 0 and not before.committed
  local allowed = try.steps > 0 or loses_nothing or is_new_work
  history:expect(allowed, try.began, "it has started from 0 again")
end

local function check_states(history, tries)
  local before = { steps = 0, holders = {} }
  for _, try in ipairs(tries) do
    if try.state and not (before.state and follows(try, before)) then
      check_start(history, try, before)
    end
    before = try.state and try or before
  end
end

-- Nobody waits out a nap or a split within a step. If any one member will do, and nothing else goes
-- wrong, the work is done before a split is over.
local function check_progress(history, plan)
  for _, call in ipairs(history.calls) do
    local waited = call.to and history:time(call.to) - history:time(call.from) or 0
    history:expect(call.op == "begin" or waited < PROMPT, call.to or 0, "it has waited too long")
  end
  local done = history:notes_of("done")[1]
  if plan.min_size == 1 and not plan.naps and not history:notes_of("fault")[1] then
    local is_prompt = done and history:time(done.at) < LONG
    history:expect(is_prompt or plan.least, #history.lines, "the work is not done in time")
  end
end

local function check_samples(history)
  for _, note in ipairs(history:notes_of "state") do
    local position, uses = note[3]:match("^(%d+) %d+ (%d+)")
    local once = ("1"):rep(tonumber(position)) .. ("0"):rep(SAMPLES - tonumber(position))
    history:expect(uses == once, note.at, "a sample is lost, or has been used twice")
  end
end

-- The last that is known to have been committed before the position.
local function last_commit(tries, position)
  local last
  for _, try in ipairs(tries) do
    last = try.committed and try.committed.to < position and try or last
  end
  return last
end

-- A member gives up only if too few can come, or if no living member has the last commit.
local function check_giving_up(history, plan, tries, call)
  local size = plan.count
  for _, note in ipairs(history:notes_of "scale") do
    if note.at > call.to then
      return -- it may bring back a rank that had ended for good
    end
    size = math.min(size, note[1])
  end
  local is_too_small = size < plan.min_size
  history:expect(call.code == "peer_lost" or is_too_small, call.to, "the group is large enough")
  local left = 0
  for rank = 0, size - 1 do
    left = left + (history:gone_for_good("w/" .. rank, call) and 0 or 1)
  end
  local last, holder = last_commit(tries, call.to), nil
  for _, vote in ipairs(last and last.votes or {}) do
    holder = holder or history.ending(vote.life) >= call.to and vote.life
  end
  local is_latest = true
  for _, try in ipairs(tries) do
    local may_count = last and try.steps > last.steps and try.began < call.to and not try.failed
    is_latest = is_latest and not (may_count and #try.votes == #try.members)
  end
  local could_go_on = left >= plan.min_size and holder and is_latest
  history:expect(not could_go_on, call.to, "%s has the state", holder and holder.who)
end

local function check_latecomer(history, tries, call)
  for _, try in ipairs(tries) do
    for _, life in ipairs(try.holders) do
      if life.state == "completed" and history.ending(life) < call.to then
        return
      end
    end
  end
  history:expect(false, call.to, "nobody has completed")
end

function workload.check(history, plan)
  local tries = tries_of(history)
  for _, try in ipairs(tries) do
    check_votes(history, try)
  end
  check_states(history, tries)
  check_progress(history, plan)
  check_samples(history)
  for _, call in ipairs(history.calls) do
    if call.op == "begin" and GIVING_UP[call.code] then
      check_giving_up(history, plan, tries, call)
    elseif call.code == "stopped" and call.details.completed then
      check_latecomer(history, tries, call)
    elseif call.code then
      local withdrawn = call.code == "timeout" or call.code == "cancelled" or call.code == "stopped"
      history:expect(withdrawn, call.to, "a team whose members agree does not raise %s", call.code)
    end
  end
end

return workload

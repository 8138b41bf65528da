-- Elastic teams. tests/sim/workloads/primitives/elastic.lua has the faults at random moments.
local check = require "check"
local coord = require "coord"

local equal, own, raises, filled = check.equal, check.own, check.raises, check.filled
local cases = {}

local LARGE = 300000

local function open(options)
  options = options or {}
  options.elastic = true
  return coord.team(nil, options)
end

-- A step in which each member adds 1 to the mean. Returns whether it was committed.
local function step(team, state)
  local gradient = filled(1, #state)
  local intact = team:allreduce(gradient, "mean")
  local committed = team:commit()
  assert(intact or not committed)
  if committed then
    state:axpy(1, gradient)
  end
  return committed
end

local function check_state(state, value)
  equal({ state[1], state[#state] }, { value + 0.0, value + 0.0 })
end

for _, length in ipairs { 4, LARGE } do
  cases[("all start from the %d elements of rank 0"):format(length)] = {
    count = 3,
    run = function(w)
      local team, state = open(), filled(10 * (w.rank + 1), length)
      equal({ team.members, team.behind, team.epoch }, { {}, {}, 0 })
      equal(team:begin(state), 0)
      equal({ team.rank, team.size, team.members }, { w.rank, 3, check.ranks(0, 1, 2) })
      equal(team.behind, { 1, 2 })
      local epoch = team.epoch
      for steps = 1, 3 do
        assert(step(team, state))
        equal(team:begin(state), steps)
        check_state(state, 10 + steps)
        equal({ team.epoch, team.behind }, { epoch, {} })
      end
      local x = filled(w.rank)
      equal(team:allreduce(x), true) -- after the loop, while the others may be ending
      check_state(x, 3)
    end,
  }

  cases[("survivors go on, and a replacement gets their %d elements"):format(length)] = {
    count = 3,
    restart = "worker",
    alone = true,
    run = function(w)
      local team, state = open { min_size = 2 }, filled(100 * w.attempt, length)
      if w.attempt > 0 then
        check.await "went on"
      else
        team:begin(state)
        assert(step(team, state))
        team:begin(state)
        if w.rank == 0 then
          check.die()
        end
        equal(team:allreduce(filled(1, length)), false)
        equal({ team:broadcast(state), team:allgather(state) }, { false })
        equal(team:commit(), false)
        equal(team:begin(state), 1)
        equal({ team.rank, team.members }, { w.rank - 1, check.ranks(1, 2) })
        assert(step(team, state))
        check.tell "went on"
      end
      local steps = team:begin(state)
      while team.size < 3 do
        assert(step(team, state))
        steps = team:begin(state)
      end
      equal({ team.rank, team.behind }, { w.rank, { 0 } })
      check_state(state, steps)
      assert(step(team, state))
    end,
  }
end

cases.a_rank_that_scale_adds_joins_and_one_that_it_removes_is_dropped = {
  count = 2,
  run = function(w)
    local team, state = open(), filled(w.rank)
    local has_grown = false
    repeat
      check_state(state, team:begin(state))
      has_grown = has_grown or team.size == 3
      check.tell("size " .. team.size)
      step(team, state)
    until has_grown and team.size == 1
  end,
  main = function(run)
    check.await "size 2"
    run:scale(own "w", 3)
    check.await "size 3"
    run:scale(own "w", 1)
  end,
}

cases.one_vote_against_fails_the_step_for_all = {
  count = 3,
  run = function(w)
    local team, state = open(), filled(0)
    team:begin(state)
    local epoch = team.epoch
    if w.rank == 1 then
      equal(team:commit(false), false)
    else
      equal(step(team, state), false)
    end
    equal({ team:begin(state), team.size, team.behind }, { 0, 3, {} })
    assert(team.epoch ~= epoch)
    if w.rank ~= 2 then -- a begin with no commit is such a vote
      equal(team:commit(), false)
    end
    equal(team:begin(state), 0)
    assert(step(team, state))
  end,
}

for _, place in ipairs { "collective", "commit", "begin", "attend" } do
  cases["a member that keeps the rest waiting in " .. place .. " is dropped, and comes back"] = {
    count = 3,
    run = function(w)
      local team, state = open { step_timeout = 0.5 }, filled(0)
      repeat
        team:begin(state)
      until team.size == 3 and (place ~= "begin" or step(team, state))
      if w.rank == 2 then
        check.await "went on"
        if place ~= "begin" then
          equal(team:allreduce(filled(1)), false)
          equal(team:commit(), false)
        end
      else
        if place == "collective" then
          equal(team:allreduce(filled(1)), false)
        elseif place == "attend" then
          team:attend()
        end
        assert(place == "begin" or not team:commit())
      end
      repeat
        check_state(state, team:begin(state))
        local committed = step(team, state)
        if committed then
          check.tell "went on"
        end
      until committed and team.size == 3
    end,
  }
end

cases.the_first_begin_waits_for_the_whole_group_past_the_step_timeout = {
  count = 2,
  run = function(w)
    local team, state = open { step_timeout = 0.5 }, filled(w.rank)
    if w.rank == 0 then
      local problem = raises("timeout: begin in team", team.begin, team, state, { timeout = 0.75 })
      equal(problem.missing, check.ranks(1))
      check.tell "waited"
    end
    check.await "waited"
    equal({ team:begin(state), team.size }, { 0, 2 })
  end,
}

cases.the_rest_wait_while_they_are_fewer_than_min_size = {
  count = 2,
  restart = "worker",
  alone = true,
  run = function(w)
    local team, state = open { min_size = 2 }, filled(w.attempt * 9)
    if w.attempt == 0 then
      team:begin(state)
      assert(step(team, state))
      if w.rank == 1 then
        check.die()
      end
      raises("timeout", team.begin, team, state, { timeout = 0.05 })
      check.tell "waited"
    end
    check.await "waited"
    equal({ team:begin(state), team.size }, { 1, 2 })
    check_state(state, 1)
  end,
}

for name, go in pairs { dies = check.die, completes = function() end, leaves = false } do
  cases["min_size is out of reach once a member " .. name] = {
    count = 2,
    alone = true,
    ends = { name == "dies" and "error" or nil },
    run = function(w)
      local team = open { min_size = 2 }
      team:begin()
      assert(team:commit())
      if w.rank == 0 then
        equal(raises("peer_lost: min_size", team.begin, team).worker, own "w/1")
        check.tell "raised"
      elseif go then
        go()
      else
        team:leave()
        raises("closed", team.begin, team)
        raises("closed", team.allreduce, team, filled(1))
        check.await "raised"
      end
    end,
  }
end

for _, restart in ipairs { "worker", "group" } do
  cases["a state that is lost with its " .. restart .. " needs a checkpoint"] = {
    count = restart == "group" and 2 or 1,
    restart = restart,
    alone = true,
    run = function(w)
      local team, state = open(), filled(0)
      if w.attempt == 0 then
        team:begin(state)
        assert(step(team, state))
        return w.rank == 0 and check.die() or coord.sleep(math.huge)
      end
      raises("peer_lost: lost the state of step 1", team.begin, team, state)
      local has_checkpoint = w.rank == w.size - 1
      state:fill(has_checkpoint and 7 or 0)
      equal(team:begin(state, { step = has_checkpoint and 7 or nil }), 7)
      assert(step(team, state))
      equal(team:begin(state, { step = 7 }), 8)
      check_state(state, 8)
    end,
  }
end

cases.a_member_that_is_behind_does_not_pass_its_state_off_as_its_checkpoint = {
  count = 2,
  alone = true,
  ends = { [0] = "error" },
  run = function(w)
    local team, state = open { step_timeout = 0.5 }, filled(5)
    repeat
      team:begin(state, { step = 5 })
    until step(team, state) and team.size == 2
    if w.rank == 0 then
      team:begin(state, { step = 5 })
      assert(team.size == 1 and step(team, state))
      check.die()
    end
    check.await "dead"
    equal(
      raises("peer_lost: lost the state", team.begin, team, state, { step = 5 }).worker,
      own "w/0"
    )
    raises("peer_lost: lost the state", team.begin, team, state, { step = 5 })
    equal(team:begin(state:fill(4), { step = 4 }), 4)
  end,
  main = function(run)
    run:wait(own "w/0")
    check.tell "dead"
  end,
}

cases.a_latecomer_ends_as_completed = {
  count = 2,
  run = function(w)
    local team = open { min_size = 2 }
    if w.rank == 2 then
      local beginning = check.pending(team:begin(nil, { async = true }))
      check.tell "waiting"
      beginning:wait()
      error("a latecomer has begun a step")
    end
    team:begin()
    assert(team:commit())
    team:begin()
    check.tell "done"
    check.await "waiting"
  end,
  main = function(run)
    check.await "done"
    run:scale(own "w", 3)
  end,
}

for name, go in pairs { completes = function() end, leaves = check.await } do
  cases["the work is not over because one member " .. name .. " early"] = {
    count = 3,
    restart = "worker",
    alone = true,
    run = function(w)
      local team = open()
      if w.attempt > 0 then
        raises("peer_lost: lost the state of step 1", team.begin, team)
        return check.tell "raised"
      end
      team:begin()
      assert(team:commit())
      if w.rank < 2 then
        check.die()
      end
      team:leave()
      go "raised"
    end,
  }
end

cases.a_member_that_is_stuck_does_not_keep_a_new_team_from_starting = {
  count = 2,
  restart = "worker",
  alone = true,
  run = function(w)
    local team = open { step_timeout = 0.1 }
    equal(team:begin(nil, { step = w.rank == 0 and 5 or nil }), 5)
    if w.rank == 1 then
      check.await "started"
    elseif w.attempt == 0 then
      check.die()
    end
    check.tell "started"
  end,
}

cases.members_that_wait_for_each_other_in_different_calls_are_in_a_deadlock = {
  count = 2,
  run = function(w)
    local team = open()
    team:begin()
    local passed, problem = pcall(function()
      return w.rank == 0 and team:commit() or w.rank == 1 and team:recv(0, filled(0))
    end)
    assert(passed and problem == false or problem.code == "deadlock")
  end,
}

cases.a_group_that_has_completed_and_is_started_again_begins_anew = {
  count = 2,
  run = function()
    local team = open()
    equal(team:begin(), 0)
    assert(team:commit())
    coord.store:add(own "steps")
  end,
  main = function(run)
    run:wait(own "w")
    run:scale(own "w", 0)
    run:scale(own "w", 2)
    run:wait(own "w")
    equal(coord.store:get(own "steps"), 4)
  end,
}

cases.states_that_differ_at_the_start_are_a_mismatch_for_all = {
  count = 3,
  run = function(w)
    local team = open()
    local function state(length, extra)
      return { bias = filled(w.rank), head = { weight = filled(w.rank, length) }, extra = extra }
    end
    local odd = w.rank == 2
    raises('mismatch: at ["head"]["weight"]', team.begin, team, state(odd and 5 or 4))
    raises('mismatch: at ["extra"]', team.begin, team, state(4, odd and filled(0) or nil))
    raises("mismatch: has a state, and", team.begin, team, not odd and state(4) or nil)
    local same = state(4)
    equal(team:begin(same), 0)
    check_state(same.head.weight, 0)
  end,
}

cases.a_newcomer_whose_state_differs_does_not_disturb_the_rest = {
  count = 1,
  run = function(w)
    local team, state = open(), { weight = filled(0, 4 + w.rank) }
    if w.rank == 1 then
      raises('mismatch: f32[4] against f32[5], at ["weight"]', team.begin, team, state)
      return check.tell "refused"
    end
    repeat
      team:begin(state)
      check.tell "begun"
      assert(team.size == 1 and step(team, state.weight))
    until coord.store:get(own "events/refused")
  end,
  main = function(run)
    check.await "begun"
    run:scale(own "w", 2)
  end,
}

cases.members_may_heal_themselves = {
  count = 2,
  alone = true,
  ends = { [0] = "error" },
  run = function(w)
    local team, state = open(), filled(w.rank + 3)
    equal({ team:begin(nil, { step = 3 }), team.behind }, { 3, { 1 } })
    if w.rank == 0 then
      equal(team:send(1, state), true)
      check.await "healed"
      check.die()
    end
    equal(team:recv(0, state), true)
    team:healed()
    check.tell "healed"
    equal({ team:commit(), team:begin(), team.size, team.behind }, { false, 3, 1, {} })
    check_state(state, 3)
  end,
}

cases.members_that_disagree_on_a_step_do_not_commit_it = {
  count = 2,
  run = function(w)
    local team = open()
    team:begin()
    if w.rank == 0 then
      raises("mismatch: without a collective", team.commit, team)
    else
      equal({ team:allreduce(filled(1)), team:commit() }, { false, false })
    end
    team:begin()
    assert(w.rank == 1 or team:send(1, filled(1)))
    raises("mismatch: a send has not been received", team.commit, team)
    team:begin()
    local passed, problem = pcall(team.allreduce, team, filled(1, 4 + w.rank))
    assert(passed and problem == false or problem.code == "mismatch")
    equal({ team:commit(), team:begin() }, { false, 0 })
  end,
}

cases.a_call_that_is_withdrawn_fails_its_step = {
  count = 2,
  run = function(w)
    local team = open()
    for i, call in ipairs { "allreduce", "commit" } do
      team:begin()
      if w.rank == 0 then
        local options = { timeout = check.BRIEF }
        local args = call == "commit" and { true, options } or { filled(1), "sum", options }
        equal(raises("timeout", team[call], team, table.unpack(args)).missing, check.ranks(1))
        check.tell(i)
      else
        check.await(i)
        equal({ team:allreduce(filled(1)), team:commit() }, { false, false })
      end
    end
    team:begin()
    local attending = check.pending(team:attend { async = true })
    attending:cancel()
    assert(team:commit())
  end,
}

cases.wrong_calls_are_refused = {
  run = function()
    raises("invalid: options of a team that is `elastic`", coord.team, nil, { min_size = 2 })
    raises("invalid: min_size must be at least 1", open, { min_size = 0 })
    raises("invalid: step_timeout must be", open, { step_timeout = 0 })
    raises("invalid: step_timeout must be", open, { step_timeout = 0 / 0 })
    local large = coord.team(own "w/*", { elastic = true, min_size = 2 })
    raises("invalid: has a min_size of 2, but only 1 worker", large.begin, large)
    local plain = coord.team(own "w/0")
    raises("invalid: not opened as `elastic`", plain.begin, plain)
    raises("mismatch: elastic", coord.team, own "w/0", { elastic = true })

    local team = open { step_timeout = math.huge }
    raises("mismatch: elastic", coord.team)
    raises("mismatch: has step_timeout = inf, not 0.5", open, { step_timeout = 0.5 })
    raises("invalid: call begin first", team.commit, team)
    raises("invalid: call begin first", team.allreduce, team, filled(1))
    raises("invalid: cannot be -1", team.begin, team, nil, { step = -1 })
    raises("invalid", team.begin, team, { weight = filled(1), name = "text" })
    team:begin()
    local receiving = team:recv(0, filled(0), { async = true })
    raises("invalid: under way", team.commit, team)
    assert(team:send(0, filled(1)) and receiving:wait() and team:commit())
    raises("invalid: call begin first", team.commit, team)
    raises("invalid: call begin first", team.send, team, 0, filled(1))
    equal(team:allreduce(filled(1)), true)
    team:destroy()
    raises("closed", team.begin, team)
  end,
}

return cases

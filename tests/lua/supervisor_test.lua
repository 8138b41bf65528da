-- The supervisor's races, as traces. "g/0#1" is attempt 1 of the worker g/0.
local check = require "check"
local supervised = require "supervised"

local tests = {}

local function running(fields)
  local run = supervised(fields)
  run:launch_all()
  run:expect()
  return run
end

function tests.a_stop_is_a_notice_then_sigterm_then_sigkill()
  local run = running {}
  run:stop("g/0", 5)
  run:fire("g/0")
  run:fire("g/0")
  run:exit("g/0", { signal = 9 })
  run:expect [[
    > stop g/0
    tell g/0 to stop with notice
    timer for g/0: notice, 5 s
    > timer for g/0
    tell g/0 to stop now
    SIGTERM to g/0
    timer for g/0: grace, 20 s
    > timer for g/0
    say: g/0 did not end within its grace of 20 s, and is killed
    SIGKILL to g/0
    > g/0 dies of SIGKILL
    g/0#0 interrupted
    retire g/0, which was stopped
  ]]
end

function tests.a_second_stop_cuts_the_notice_short_and_its_timer_comes_too_late()
  local run = running {}
  run:stop("g/0", 5)
  local of_the_notice = run.timers["g/0"]
  run:stop("g/0", 0)
  run:fire("g/0")
  run:step("the notice's timer", of_the_notice)
  run:expect [[
    > stop g/0
    tell g/0 to stop with notice
    timer for g/0: notice, 5 s
    > stop g/0
    tell g/0 to stop now
    timer for g/0: terminate, 0 s
    > timer for g/0
    SIGTERM to g/0
    timer for g/0: grace, 20 s
    > the notice's timer
  ]]
end

function tests.a_worker_that_failed_before_its_stop_has_failed_all_the_same()
  local run = running {}
  run:report("g/0", "fault", { message = "broken" })
  run:stop("g/0")
  run:exit("g/0", { code = 1 })
  run:expect [[
    > g/0 reports fault
    timer for g/0: failing, 1 s
    > stop g/0
    tell g/0 to stop now
    timer for g/0: terminate, 0 s
    > g/0 exits with 1
    g/0#0 error
    say: it is not restarted, as it was stopped
    retire g/0, which raised an error
  ]]
end

function tests.a_failed_worker_that_lingers_and_is_then_stopped_is_not_put_to_its_policy()
  local run = running {}
  run:report("g/0", "fault", { message = "broken" })
  run:fire("g/0")
  run:stop("g/0")
  run:exit("g/0", { signal = 15 })
  run:expect [[
    > g/0 reports fault
    timer for g/0: failing, 1 s
    > timer for g/0
    say: g/0 has failed, and is stopped since it has not ended: broken
    tell g/0 to stop now
    SIGTERM to g/0
    timer for g/0: grace, 20 s
    > stop g/0
    > g/0 dies of SIGTERM
    g/0#0 error
    say: it is not restarted, as it was stopped
    retire g/0, which raised an error
  ]]
end

function tests.a_stop_while_the_policy_decides_overtakes_its_answer()
  local run = running {}
  run:exit("g/0", { code = 1 })
  run:stop("g/0")
  run:decide("g/0", "worker")
  run:expect [[
    > g/0 exits with 1
    g/0#0 error
    ask the restart policy about g/0
    > stop g/0
    say: it is not restarted, as it was stopped
    retire g/0, which exited with status 1
    > the policy says worker for g/0
  ]]
  check.equal({ run.model.restarts, run.model.groups.g.restarts }, { {}, 0 })
end

function tests.a_stop_during_the_delay_of_a_restart_is_for_good()
  local run = running {}
  run:exit("g/0", { code = 1 })
  run:decide("g/0", "worker", 30)
  run:stop("g/0")
  run:fire("restart")
  run:schedule()
  run:expect [[
    > g/0 exits with 1
    g/0#0 error
    ask the restart policy about g/0
    > the policy says worker for g/0
    say: restarting it in 30 s (1 of 3)
    g/0#1 pending
    timer for restart: delay, 30 s
    > stop g/0
    g/0#1 interrupted
    retire g/0, which was stopped before it started
    > timer for restart
  ]]
end

function tests.a_group_restart_waits_for_a_worker_that_is_stopped_during_it_and_leaves_it_out()
  local run = running { count = 2 }
  run:exit("g/0", { code = 1 })
  run:decide("g/0", "group")
  run:stop("g/1")
  run:fire("g/1")
  run:exit("g/1", { signal = 15 })
  run:schedule()
  run:expect [[
    > g/0 exits with 1
    g/0#0 error
    ask the restart policy about g/0
    > the policy says group for g/0
    say: restarting its group (1 of 3)
    tell g/1 to stop now
    timer for g/1: terminate, 0 s
    > stop g/1
    tell g/1 to stop now
    timer for g/1: terminate, 0 s
    > timer for g/1
    SIGTERM to g/1
    timer for g/1: grace, 20 s
    > g/1 dies of SIGTERM
    g/1#0 interrupted
    retire g/1, which was stopped
    reset g
    g/0#1 pending
    ask for a host for g/0
  ]]
end

function tests.two_failures_in_a_group_cost_one_restart()
  local run = running { count = 2 }
  run:exit("g/0", { code = 1 })
  run:exit("g/1", { code = 1 })
  run:decide("g/1", "group")
  run:decide("g/0", "never")
  run:expect [[
    > g/0 exits with 1
    g/0#0 error
    ask the restart policy about g/0
    > g/1 exits with 1
    g/1#0 error
    ask the restart policy about g/1
    > the policy says group for g/1
    say: restarting its group (1 of 3)
    reset g
    g/0#1 pending
    g/1#1 pending
    > the policy says never for g/0
  ]]
  check.equal({ run.model.outcome, run.model.restarts }, { nil, {} })
end

function tests.a_rank_that_is_added_during_a_group_restart_waits_for_the_reset()
  local run = running { count = 2 }
  run:exit("g/0", { code = 1 })
  run:decide("g/0", "group")
  run:expect()
  run:scale("g", 3)
  run:schedule()
  run:exit("g/1", { code = 0 })
  run:schedule()
  run:expect [[
    > scale g to 3
    g/2#0 pending
    > g/1 exits with 0
    g/1#0 interrupted
    reset g
    g/0#1 pending
    g/1#1 pending
    ask for a host for g/2
  ]]
end

function tests.workers_that_share_a_process_restart_once_it_is_reaped()
  local run = running { count = 2, per_process = 2 }
  run:report("g/0", "fault", { message = "broken" })
  run:report("g/0", "left")
  run:report("g/0", "detached")
  run:decide("g/0", "worker")
  run:fire("g/1")
  run:exit("g/1", { signal = 15 })
  run:expect [[
    > g/0 reports fault
    timer for g/0: failing, 1 s
    > g/0 reports left
    > g/0 reports detached
    g/0#0 error
    ask the restart policy about g/0
    > the policy says worker for g/0
    say: restarting its process (1 of 3)
    tell g/1 to stop now
    timer for g/1: terminate, 0 s
    > timer for g/1
    SIGTERM to g/0 g/1
    timer for g/1: grace, 20 s
    > g/1 dies of SIGTERM
    g/1#0 interrupted
    g/0#1 pending
    g/1#1 pending
  ]]
end

function tests.a_run_restart_takes_over_a_group_restart_and_its_end_cuts_the_delay_short()
  local run = running {}
  run:add("other", {})
  run:launch_all()
  run:exit("g/0", { code = 1 })
  run:decide("g/0", "group", 30)
  local of_the_group = run.timers.restart
  run:expect()
  run:exit("other/0", { code = 1 })
  run:decide("other/0", "run", 60)
  run:step("the group's timer", of_the_group)
  run:step("the run is interrupted", { type = "conclude", status = "interrupted" })
  run:fire("restart")
  run:expect [[
    > other/0 exits with 1
    other/0#0 error
    ask the restart policy about other/0
    > the policy says run for other/0
    say: restarting the run in 60 s (1 of 3)
    stop main
    g/0#1 interrupted
    retire g/0, which was stopped before it started
    retire other/0, which exited with status 1
    timer for restart: delay, 60 s
    > the group's timer
    > the run is interrupted
    restart main
    > timer for restart
  ]]
end

function tests.a_host_that_is_lost_while_the_policy_chooses_it_is_not_used()
  local run = supervised {}
  run:schedule()
  run:lose(2)
  run:place(2)
  run:place(1)
  run:prepared()
  run:expect [[
    ask for a host for g/0
    > h2 is lost
    > placed on h2
    ask for a host for g/0
    > placed on h1
    prepare g/0
    > prepared
    g/0#0 starting on h1
  ]]
end

function tests.a_torch_world_starts_whole_or_not_at_all_when_a_host_is_lost_during_its_launch()
  local run = supervised { count = 2, torch = true }
  run:schedule()
  run:place(1, 2)
  run:lose(2)
  run:prepared { MASTER_PORT = 1 }
  check.equal(run.model.hosts[1].free_cpus, 2)
  run:place(1, 1)
  run:prepared()
  run:expect [[
    ask for a host for g/0 g/1
    > placed on h1 h2
    prepare g/0 g/1
    > h2 is lost
    > prepared
    free ports on h1
    ask for a host for g/0 g/1
    > placed on h1 h1
    prepare g/0 g/1
    > prepared
    g/0#0 starting on h1
    g/1#0 starting on h1
  ]]
end

function tests.a_worker_that_is_stopped_and_brought_back_during_its_launch_is_launched_afresh()
  local run = supervised {}
  run:schedule()
  run:place(1)
  run:scale("g", 0)
  run:scale("g", 1)
  run:prepared()
  run:place(2)
  run:prepared()
  run:expect [[
    ask for a host for g/0
    > placed on h1
    prepare g/0
    > scale g to 0
    g/0#0 interrupted
    retire g/0, which was stopped before it started
    > scale g to 1
    g/0#1 pending
    > prepared
    ask for a host for g/0
    > placed on h2
    prepare g/0
    > prepared
    g/0#1 starting on h2
  ]]
  check.equal(run.model.hosts[1].running, {})
end

function tests.the_loss_of_the_coordinators_host_fails_the_run_whatever_the_policy_says()
  local run = running {}
  run:lose(1)
  run:decide("g/0", "worker")
  run:expect [[
    > h1 is lost
    g/0#0 lost
    ask the restart policy about g/0
    > the policy says worker for g/0
    retire g/0, which was lost with its host: silent
  ]]
  check.equal(run.model.outcome.first.worker, "g/0")
end

function tests.a_group_fails_to_start_when_one_that_it_comes_after_ends_unready()
  local run = running { ready = "call" }
  run:add("later", { after = { "g" } })
  run:schedule()
  run:exit("g/0", { code = 1 })
  run:decide("g/0", "ignore")
  run:schedule()
  run:expect [[
    later/0#0 pending
    > g/0 exits with 1
    g/0#0 error
    ask the restart policy about g/0
    > the policy says ignore for g/0
    say: the run goes on without it
    retire g/0, which exited with status 1
    later/0#0 error
    ask the restart policy about later/0
  ]]
end

function tests.an_elastic_group_replaces_a_worker_alone_and_then_goes_on_without_one()
  local run = running { count = 3, elastic = true, max_restarts = { count = 1, per = math.huge } }
  run:exit("g/0", { signal = 9 })
  run:decide("g/0", "elastic")
  run:exit("g/1", { code = 1 })
  run:decide("g/1", "elastic")
  run:expect [[
    > g/0 dies of SIGKILL
    g/0#0 error
    ask the restart policy about g/0
    > the policy says elastic for g/0
    say: restarting it (1 of 1)
    g/0#1 pending
    > g/1 exits with 1
    g/1#0 error
    ask the restart policy about g/1
    > the policy says elastic for g/1
    say: group 'g' has used up its max_restarts of 1; the run goes on without it
    retire g/1, which exited with status 1
  ]]
  run:exit("g/2", { code = 0 })
  run:expect [[
    > g/2 exits with 0
    g/2#0 completed
    retire g/2, which completed
    g/0#1 interrupted
    retire g/0, which was stopped before it started
  ]]
  check.equal(run.model.outcome, nil)
end

function tests.an_elastic_worker_that_fails_after_the_others_have_completed_is_not_replaced()
  local run = running { count = 2, elastic = true }
  run:exit("g/0", { code = 0 })
  run:exit("g/1", { code = 1 })
  run:decide("g/1", "elastic")
  run:expect [[
    > g/0 exits with 0
    g/0#0 completed
    retire g/0, which completed
    watch frozen
    > g/1 exits with 1
    g/1#0 error
    ask the restart policy about g/1
    > the policy says elastic for g/1
    say: the run goes on without it
    retire g/1, which exited with status 1
  ]]
  check.equal(run.model.outcome, nil)
end

local function strand(run, name)
  run:report(name, "fault", { code = "peer_lost", message = "too few are left" })
  run:exit(name, { code = 1 })
  run:decide(name, "elastic")
end

function tests.survivors_that_are_too_few_are_not_replaced_and_the_first_loss_is_blamed()
  local run = running { count = 3, elastic = true }
  run:exit("g/2", { signal = 9 })
  run:decide("g/2", "ignore")
  strand(run, "g/0")
  check.equal(run.model.outcome, nil)
  strand(run, "g/1")
  check.equal({ run.model.outcome.first.worker, run.model.groups.g.restarts }, { "g/2", 0 })
end

function tests.a_worker_that_completes_early_does_not_save_a_group_that_it_strands()
  local run = running { count = 2, elastic = true }
  run:exit("g/0", { code = 0 })
  strand(run, "g/1")
  check.equal(run.model.outcome.status, "failed")
end

function tests.a_replacement_that_finds_the_state_gone_is_not_blamed_for_that()
  local run = running { elastic = true }
  run:exit("g/0", { signal = 9 })
  run:decide("g/0", "elastic")
  run:launch_all()
  strand(run, "g/0")
  check.equal(run.model.outcome.first.signal, 9)
end

function tests.a_torch_world_that_has_grown_starts_with_one_attempt_number()
  local run = running { torch = true }
  run:step(nil, { type = "evict", workers = { "g/0" } })
  run:scale("g", 2)
  run:schedule()
  run:expect()
  run:exit("g/0", { signal = 15 })
  run:launch_all()
  run:expect [[
    > g/0 dies of SIGTERM
    g/0#0 interrupted
    reset g
    g/0#1 pending
    ask for a host for g/0 g/1
    > placed on h1 h2
    prepare g/0 g/1
    > prepared
    g/0#1 starting on h1
    g/1#1 starting on h2
    g/0#1 running
    g/1#1 running
  ]]
end

function tests.a_torch_world_that_completes_as_it_grows_does_not_start_its_new_ranks()
  local run = running { torch = true }
  run:report("g/0", "finished")
  run:step(nil, { type = "evict", workers = { "g/0" } })
  run:scale("g", 2)
  run:expect()
  run:exit("g/0", { code = 0 })
  run:schedule()
  run:expect [[
    > g/0 exits with 0
    g/0#0 completed
    retire g/0, which completed
    g/1#0 interrupted
    retire g/1, which was stopped before it started
    reset g
  ]]
end

function tests.a_launch_that_its_torch_world_has_outgrown_is_made_again()
  local run = supervised { torch = true }
  run:schedule()
  run:place(1)
  run:expect()
  run:scale("g", 2)
  run:prepared()
  run:expect [[
    > scale g to 2
    g/1#0 pending
    > prepared
    ask for a host for g/0 g/1
  ]]
end

function tests.groups_get_room_in_the_order_in_which_they_began_to_wait()
  local run = running { count = 2, cpus = 2 }
  for _, name in ipairs { "first", "second" } do
    run:add(name, { cpus = 2 })
    run:schedule()
    run:place(nil)
  end
  run:expect()
  run:add("newest", { cpus = 2 })
  run:exit("g/1", { code = 0 })
  run:schedule()
  run:place(2)
  run:prepared()
  run:schedule()
  run:place(nil)
  run:schedule()
  run:expect [[
    newest/0#0 pending
    > g/1 exits with 0
    g/1#0 completed
    retire g/1, which completed
    ask for a host for first/0
    > placed on h2
    prepare first/0
    > prepared
    first/0#0 starting on h2
    ask for a host for second/0
    > no host has room
    ask for a host for newest/0
  ]]
end

function tests.in_a_pool_a_failure_ends_only_its_group()
  local run = running { count = 2, in_pool = true }
  run:exit("g/0", { code = 1 })
  run:decide("g/0", "never")
  run:expect [[
    > g/0 exits with 1
    g/0#0 error
    ask the restart policy about g/0
    > the policy says never for g/0
    retire g/0, which exited with status 1
    say: group 'g' has failed: g/0 (host h1, pid 103) exited with status 1
    tell g/1 to stop now
    timer for g/1: terminate, 0 s
  ]]
  check.equal({ run.model.outcome, run.model.groups.g.failure.worker }, { nil, "g/0" })
end

function tests.an_answer_that_has_not_seen_the_last_one_is_asked_for_again()
  local run = supervised {}
  local slow, seen = run:schedule(), run.model.answers
  run:add("quick", {})
  run:schedule()
  run:place(1)
  run:expect()
  run:step("g is placed on h1", { type = "placed", launch = slow.id, hosts = { 1 }, seen = seen })
  run:expect [[
    > g is placed on h1
    ask for a host for g/0
  ]]
  check.equal(run.model.hosts[1].running, { "quick/0" })
end

function tests.an_eviction_asks_no_policy_and_a_failure_of_the_group_takes_it_over()
  local run = running { count = 2 }
  run:step("evict g/0", { type = "evict", workers = { "g/0" } })
  run:exit("g/1", { code = 1 })
  run:decide("g/1", "group")
  run:exit("g/0", { signal = 15 })
  run:expect [[
    > evict g/0
    tell g/0 to stop now
    timer for g/0: terminate, 0 s
    > g/1 exits with 1
    g/1#0 error
    ask the restart policy about g/1
    > the policy says group for g/1
    say: restarting its group (1 of 3)
    tell g/0 to stop now
    timer for g/0: terminate, 0 s
    > g/0 dies of SIGTERM
    g/0#0 interrupted
    reset g
    g/0#1 pending
    g/1#1 pending
  ]]
  check.equal({ run.model.restarts, run.model.groups.g.restarts }, { {}, 1 })
end

function tests.a_failure_in_a_shared_process_takes_its_eviction_over()
  local run = running { count = 4, per_process = 2 }
  run:report("g/0", "fault", { message = "broken" })
  run:report("g/0", "left")
  run:report("g/0", "detached")
  run:step(nil, { type = "evict", workers = { "g/1" } })
  run:decide("g/0", "worker")
  run:expect()
  run:exit("g/1", { signal = 15 })
  run:expect [[
    > g/1 dies of SIGTERM
    g/1#0 interrupted
    g/0#1 pending
    g/1#1 pending
  ]]
  check.equal(run.model.restarts, {})
end

function tests.a_worker_that_finished_before_its_eviction_stays_completed()
  local run = running { count = 2 }
  run:report("g/0", "finished")
  run:step(nil, { type = "evict", workers = { "g/0" } })
  run:expect()
  run:exit("g/0", { code = 0 })
  run:expect [[
    > g/0 exits with 0
    g/0#0 completed
    retire g/0, which completed
  ]]
end

function tests.a_spare_that_dies_while_its_worker_is_prepared_is_not_used()
  local run = running { spares = 1 }
  local spare = run.model.groups.g.spares.list[1]
  run:exit("g/0", { code = 1 })
  run:decide("g/0", "worker")
  run:schedule()
  run:place(2)
  run:step(nil, { type = "exited", launch = spare.launch, exit = { signal = 9 } })
  run:expect()
  run:prepared()
  run:expect [[
    > prepared
    ask for a host for g/0
  ]]
  check.equal(run.model.hosts[2].running, {})
end

function tests.a_hung_worker_is_killed_once_and_not_if_it_is_being_stopped()
  local run = running { count = 2 }
  run:stop("g/1", 5)
  run:expect()
  for _, name in ipairs { "g/0", "g/0", "g/1" } do
    local launch = run.model.members[name].launch
    run:step(name .. " hangs", { type = "hung", worker = name, launch = launch, phrase = "hung" })
  end
  run:exit("g/0", { signal = 9 })
  run:expect [[
    > g/0 hangs
    SIGKILL to g/0
    > g/0 hangs
    > g/1 hangs
    > g/0 dies of SIGKILL
    g/0#0 error
    ask the restart policy about g/0
  ]]
  check.equal(run.model.members["g/0"].ending.reason, "hung")
end

function tests.a_rank_that_is_blamed_while_it_runs_is_the_cause_and_fails_when_it_is_stopped()
  local run = running { count = 2, torch = true }
  run:exit("g/0", { code = 1 })
  local finding = { worker = "g/1", reason = "hung", phrase = "hung" }
  run:step(nil, { type = "blamed", restart = run.asked["g/0"], finding = finding })
  run:decide("g/0", "never")
  run:stop("g/1")
  run:fire("g/1")
  run:exit("g/1", { signal = 15 })
  check.equal(run.model.outcome.first.worker, "g/1")
  check.equal(run.model.members["g/1"].state, "error")
end

return tests

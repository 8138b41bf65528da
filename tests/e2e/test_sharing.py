"""Workers that share a process. The conformance suite has their primitives."""

import re

import pytest
from harness import ROOT, program
from stuck import ask, experiment, line_of, waiters, why


@pytest.fixture(params=["run", "sim"])
def play(request, coord):
    """Runs a script to its end, on the real host or on a simulated one."""

    def played(script, *words, status=0):
        path = coord.write('local coord = require "coord"' + script).name
        where = coord.folder / "run"
        words = [request.param, path, *words, "--run-dir", where]
        return coord.command(*words, run_dir=where, status=status)

    return played


def group(body, fields="count = 3, per_process = 3", rest=""):
    return experiment(f"w = {{ {fields}, run = function(w) {body} end }}", rest)


def of(run, field):
    return [worker[field] for worker in run.workers.values()]


MEET = "coord.barrier('all'):wait()"
FOREVER = "coord.sleep(math.huge)"


def test_each_has_its_own_globals_modules_handlers_and_random_numbers(play, coord):
    coord.write("return { count = 0 }", "tally.lua")
    run = play(
        group(
            f"""MINE, string.mine = w.rank, w.rank
            local tally = require "tally"
            tally.count = tally.count + 1
            coord.handle("who", function() return coord.self().name end)
            local peer = coord.call("w/" .. (w.rank + 1) % w.size, "who")
            {MEET}
            local drawn = math.random(1 << 50)
            return {{ MINE, ("").mine, tally.count, peer, w.config, w.pid, drawn }}""",
            "count = 7, per_process = 3, config = function(w) return 10 * w.rank end",
        )
    )
    results = of(run, "result")
    assert [each[:5] for each in results] == [
        [rank, rank, 1, f"w/{(rank + 1) % 7}", 10 * rank] for rank in range(7)
    ]
    pids = [each[5] for each in results]
    assert [pids.index(pid) for pid in pids] == [0, 0, 0, 3, 3, 3, 6]
    assert len({each[6] for each in results}) == 7


def test_one_that_waits_or_polls_anywhere_does_not_hold_up_the_others(play):
    body = """
        local function pass(rank) coord.store:put("turn/" .. rank, true) end
        if w.rank == 0 then
          table.sort({ 1, 2 }, function() coord.store:wait("turn/0") return false end)
          pass(1)
        elseif w.rank == 1 then
          ("x"):gsub(".", function() pass(0) coord.store:wait("turn/1") end)
        else
          while not coord.stopping() do end
        end"""
    main = "main = function(run) run:wait { 'w/0', 'w/1' } run:stop('w/2') end,"
    assert of(play(group(body, rest=main)), "state") == ["completed", "completed", "interrupted"]


def test_lines_are_whole_and_go_to_their_own_worker(play):
    run = play(
        group(f"""io.write("begun by ", w.rank) {MEET}
            print(", and ended\\nsecond")
            io.stderr:write("10%\\r", "done\\r\\n", "last ", w.rank)""")
    )
    for rank in range(3):
        out, errors = [f"begun by {rank}, and ended", "second"], ["done", f"last {rank}"]
        assert re.findall(rf"\[w/{rank}\] (.*)", run.stdout) == out
        assert re.findall(rf"\[w/{rank}\] (.*)", run.stderr)[-2:] == errors
        assert sorted(run.log(f"w/{rank}").splitlines()) == sorted(out + errors)


def test_one_ends_or_fails_while_the_others_go_on(play):
    body = """
        if w.rank == 0 then return "early" elseif w.rank == 1 then error("mine alone") end
        local _, lost = pcall(coord.call, "w/0", "anything")
        coord.store:wait("seen")
        return lost.code"""
    main = "main = function(run) run:wait { 'w/0', 'w/1' } coord.store:put('seen', true) end,"
    run = play(group(body, "count = 3, per_process = 3, restart = 'ignore'", main))
    assert of(run, "state") == ["completed", "error", "completed"]
    assert of(run, "result") == ["early", None, "peer_lost"]
    assert of(run, "exit_code") == [0, 1, 0]


def test_an_error_is_the_cause_and_stops_the_rest(play):
    run = play(group(f"{MEET} print('at', w.rank) assert(w.rank ~= 1, 'no') {FOREVER}"), status=1)
    assert of(run, "state") == ["interrupted", "error", "interrupted"]
    assert (run.report["cause"]["worker"], run.report["cause"]["last_lines"]) == ("w/1", ["at\t1"])


DEATHS = {
    "signal": ("coord.call('main', 'kill')", "w/1 .* was killed by SIGKILL from run:signal"),
    "exit": ("os.exit(3)", "w/1 .* exited with status 3"),
}
KILLER = """main = function(run)
  coord.handle("kill", function(_, caller) run:signal(caller, "KILL") end)
  run:wait("w")
end,"""


@pytest.mark.parametrize("death", DEATHS)
def test_a_death_fails_all_in_the_process_with_one_cause(play, death):
    act, account = DEATHS[death]
    body = f"{MEET} if w.rank == 1 then {act} end {FOREVER}"
    run = play(group(body, "count = 4, per_process = 3", KILLER), status=1)
    assert of(run, "state") == ["error"] * 3 + ["interrupted"]
    assert (run.report["cause"]["worker"], run.report["victims"]) == ("w/1", ["w/0", "w/2"])
    assert re.search(f"{account}\n  its process also held w/0, w/2", run.stderr)
    assert "failed too" not in run.stderr


def test_an_exit_with_status_0_does_not_complete_the_others(play):
    run = play(group(f"{MEET} if w.rank == 2 then os.exit(0) end {FOREVER}"), status=1)
    assert of(run, "state") == ["error", "error", "completed"]
    assert run.report["cause"]["message"] == "ended with w/2, whose process it shared"


@pytest.mark.parametrize("act", ["error('once')", DEATHS["signal"][0]])
def test_they_restart_together_and_that_counts_once(play, act):
    body = f"""
        coord.store:put("up/" .. w.rank, true)
        if w.attempt == 0 and w.rank == 1 then
          coord.store:wait("up/0") coord.store:wait("up/2") {act}
        end
        if w.attempt == 0 and w.rank < 3 then {FOREVER} end
        {MEET}"""
    fields = "count = 5, per_process = 3, restart = 'worker', max_restarts = 1"
    run = play(group(body, fields, KILLER))
    assert of(run, "attempt") == [1, 1, 1, 0, 0]
    assert run.stderr.count("restarting its process (1 of 1)") == 1


def test_a_restart_brings_back_one_that_had_completed_and_not_one_that_was_stopped(play):
    body = f"""
        if w.rank == 2 then {FOREVER} end
        if w.rank == 1 and w.attempt == 0 then coord.store:wait("fail") error("now") end"""
    main = """main = function(run)
      run:wait("w/0") run:stop("w/2") coord.store:put("fail", true)
    end,"""
    run = play(group(body, "count = 3, per_process = 3, restart = 'worker'", main))
    assert of(run, "attempt") == [1, 1, 0]
    assert of(run, "state") == ["completed", "completed", "interrupted"]


def test_a_policy_is_asked_once_for_a_process(play):
    fields = """count = 3, per_process = 3,
      restart = function(failure) print("asked", failure.worker) return "ignore" end"""
    run = play(group(f"{MEET} if w.rank == 2 then os.exit(1) end {FOREVER}", fields))
    assert re.findall(r"asked\t(.*)", run.stdout) == ["w/2"]
    assert of(run, "state") == ["error"] * 3


def test_scaling_stops_workers_one_by_one_and_adds_them_in_new_processes(play):
    body = "coord.handle('pid', function() return w.pid end) coord.serve()"
    main = """main = function(run)
      local function pids()
        local list = {}
        for i, reply in ipairs(coord.call_all("w", "pid")) do list[i] = reply.value end
        return list
      end
      local before = pids()
      run:scale("w", 2)
      run:scale("w", 6)
      return { before, pids() }
    end,"""
    before, after = play(group(body, "count = 4, per_process = 3, daemon = true", main)).result
    assert after[:2] == before[:2]
    assert [after.index(pid) for pid in after] == [0, 0, 2, 3, 3, 3]
    assert not set(after[2:]) & set(before)


def test_one_that_outstays_its_grace_takes_its_process_with_it(play):
    body = f"{MEET} coord.ready() while w.rank == 1 do coord.stopping() end {FOREVER}"
    main = """grace = 0.2, main = function(run)
      run:wait("w", { ready = true }) run:stop("w/1")
    end,"""
    run = play(group(body, "count = 2, per_process = 2, ready = 'call'", main), status=1)
    assert of(run, "state") == ["error", "interrupted"]
    assert "and is killed, with the others in its process" in run.stderr
    assert run.report["cause"]["message"] == "ended with w/1, whose process it shared"


def test_managed_workers_take_commands_one_by_one(play):
    groups = """w = { count = 3, per_process = 3, worker = {
      poll = function() POLLS = (POLLS or 0) + 1 return 1 end,
      exit = function(w, state) return state end } }"""
    main = """main = function(run)
      run:control("w/0", "pause")
      run:control("w/1", "exit")
      local states = {}
      run:control("w/2", "ping")
      for i, w in ipairs(run:workers("w")) do states[i] = w.state end
      run:control({ "w/0", "w/2" }, "interrupt")
      return states
    end,"""
    run = play(experiment(groups, main))
    assert run.result == ["paused", "completed", "running"]
    assert of(run, "result") == ["interrupted", "completed", "interrupted"]


def test_a_deadlock_inside_a_process_is_raised(play):
    body = """
        local names = { w.rank == 0 and "a" or "b", w.rank == 0 and "b" or "a" }
        return select(2, pcall(function() coord.barrier(names[1]):wait() end)).code"""
    run = play(group(body, "count = 2, per_process = 2"))
    assert of(run, "result") == ["deadlock", "deadlock"]


def test_why_shows_each_at_its_own_line(coord):
    body = f"\nif w.rank == 2 then {FOREVER} end\n{MEET}\n"
    run = coord.start(group(body))
    place = line_of(coord, run, MEET)

    def shown(report):
        return waiters(report) == ["w/0", "w/1"] and report["waits"][0].get("place") == place

    report = why(coord, run, shown)
    assert [each["name"] for each in report["waits"][0]["missing"]] == ["w/2"]
    assert f"sleeping, at {line_of(coord, run, FOREVER)}" in ask(coord, run, "why").stdout


def test_a_process_is_placed_whole_and_sees_the_gpus_of_all_its_workers(coord):
    body = 'return { w.host, w.gpus[1], os.getenv("CUDA_VISIBLE_DEVICES") }'
    path = coord.write(
        'local coord = require "coord"' + group(body, "count = 3, per_process = 2, gpus = 1")
    )
    where = coord.folder / "run"
    words = ["sim", path, "--hosts", 3, "--run-dir", where, "--gpus"]
    assert of(coord.command(*words, 2, run_dir=where), "result") == [
        ["host0", "0", "0,1"],
        ["host0", "1", "0,1"],
        ["host1", "0", "0"],
    ]
    assert "do not fit together" in coord.command(*words, 1, status=2).stderr


def test_memory_that_one_frees_serves_for_objects_of_other_sizes(coord):
    """It holds 2 MB at a time, and 200 MB in all."""
    body = f"""local function resident()
          return io.open("/proc/self/status"):read("a"):match("RssAnon:%s*(%d+)") * 1024
        end
        local before = resident()
        for length = 64, w.rank == 0 and 856 or 0, 8 do
          local held = {{}}
          for i = 1, 2000000 // length do held[i] = ("y"):rep(length) end
          held = nil
          collectgarbage()
        end
        {MEET}
        return resident() - before"""
    run = coord.run(group(body))
    assert of(run, "result")[0] < 50 << 20


def test_the_memory_limit_is_that_of_all_together(coord):
    body = f"{MEET} HOARD = w.rank == 1 and ('x'):rep(100 << 20) {FOREVER}"
    run = coord.run(group(body, "count = 2, per_process = 2, memory = '20M'"), status=1)
    assert "passed its memory limit of 40" in run.report["cause"]["message"]
    assert of(run, "state") == ["error", "error"]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        *((f"per_process = {n}", "from 1 to 4096") for n in ("0", "1.5", "'2'", "4097", "0/0")),
        ("per_process = 2, torch = true", "ranks are processes"),
    ],
)
def test_a_wrong_per_process_is_refused(coord, fields, complaint):
    assert complaint in coord.run(group("", fields), status=2).stderr


def test_threads_of_a_c_program_make_one_connection_and_end_one_by_one(coord, transport):
    script = ROOT / "tests" / "programs" / "threads.lua"
    run = coord.run(script, f"program={program('threads')}", "starts=8", "--transport", transport)
    assert of(run, "state") == ["completed"] * 32


def test_a_command_that_never_connects_ends_all_its_workers(coord):
    command = "{ 'sh', '-c', 'echo $COORD_NAME $COORD_WORKERS $COORD_RANKS' }"
    run = coord.run(experiment(f"w = {{ count = 3, per_process = 2, cmd = {command} }}"))
    assert sorted(run.stdout.splitlines()) == ["[w/0] w/0 2 0,1", "[w/2] w/2 1 2"]
    assert of(run, "state") == ["completed"] * 3


@pytest.mark.parametrize(
    ("spoilt", "reason"),
    [("99, launch, words", "host 99 is not part"), ("host, launch, { print }", "function")],
)
def test_workers_whose_launch_cannot_be_sent_fail(play, spoilt, reason):
    main = f"""main = function(run)
      local engine = require "coord.engine"
      local start = engine.start
      function engine.start(call, steady, ...)
        if call ~= engine.operations.control.launch then return start(call, steady, ...) end
        local host, launch, words = ...
        return start(call, steady, {spoilt})
      end
      run:scale("w", 2)
    end,"""
    run = play(group("", "count = 0, per_process = 2", main), status=1)
    assert re.match(f"could not be started: .*{reason}", run.report["cause"]["message"])
    assert of(run, "state") == ["error", "error"]

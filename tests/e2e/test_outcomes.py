"""Asynchronous writes at the end of a worker or a run: each is made, or the run fails."""

import pytest
from harness import program

READ_FIVE = """function()
  local items, queue = {}, coord.queue("q")
  coord.store:wait("made")
  for i = 1, 5 do items[i] = queue:get() end
  return items
end"""


def c_worker(how, main="nil"):
    return f"""
        return coord.experiment {{
          groups = {{ c = {{ cmd = {{ "{program("writer")}", "{how}" }} }} }}, main = {main} }}
    """


def from_either(body, who):
    """An experiment in which `main`, or a worker, runs the body."""
    place = "groups = {{ w = {{ run = {} }} }}" if who == "w/0" else "main = {}"
    return f"\nreturn coord.experiment {{ {place.format(f'function(...) {body} end')} }}"


@pytest.mark.parametrize("who", ["w/0", "main"])
def test_durable_puts_that_nothing_waits_for_are_on_disk_when_the_run_ends(coord, who):
    body = """
        if coord.store:get("k") then return print("found", coord.store:get("k").step) end
        for step = 1, 3 do
          local state = { step = step, model = coord.tensor("u8", { 4 << 20 }) }
          coord.store:put("k", state, { durable = true, async = true })
        end
    """
    script = coord.write('local coord = require "coord"' + from_either(body, who))
    first = coord.run(script)
    assert "found\t3" in coord.run(script, "--resume", run_dir=first.run_dir).stdout


@pytest.mark.parametrize("who", ["w/0", "main"])
def test_a_write_that_has_failed_unseen_fails_the_run(coord, who):
    body = """
        local slots = coord.buffer("b", { slots = 1 })
        for _ = 1, 3 do slots:put(0, "x", { version = 5, async = true }) end
    """
    cause = coord.run(from_either(body, who), status=1).report["cause"]
    assert cause["worker"] == who
    assert "put on buffer 'b' has failed" in cause["message"] and "1 more" in cause["message"]


def test_an_unseen_failure_fails_a_run_that_main_finishes(coord):
    body = """
        coord.store:put("k", 1)
        coord.store:put("k", 2, { replace = false, async = true });
        (...):finish("done")
    """
    cause = coord.run(from_either(body, "main"), status=1).report["cause"]
    assert "put in the store has failed" in cause["message"]


def test_a_failure_whose_future_is_dropped_is_told_while_the_worker_goes_on(coord):
    body = """
        coord.wait { coord.call("nobody/0", "m", nil, { async = true }) }
        coord.store:wait("never")
    """
    coord.start(from_either(body, "w/0")).expect("w/0: an asynchronous call has failed.*nobody")


@pytest.mark.parametrize("who", ["w/0", "main"])
def test_a_put_that_nobody_is_left_to_take_fails_the_run(coord, who):
    body = """
        local queue = coord.queue("results", { capacity = 1 })
        for item = 1, 2 do queue:put(item, { async = true }) end
    """
    cause = coord.run(from_either(body, who), status=1).report["cause"]
    assert cause["worker"] == who and "room in queue 'results'" in cause["message"]


def test_a_worker_that_fails_or_is_stopped_does_not_wait_for_room(coord):
    script = """
        local function fill(w)
          local queue = coord.queue(w.group, { capacity = 1 })
          for item = 1, 2 do queue:put(item, { async = true }) end
          coord.store:put(w.group, true)
          assert(w.group == "stopped")
        end
        return coord.experiment { grace = 1000,
          groups = { failing = { run = fill, restart = "ignore" }, stopped = { run = fill } },
          main = function(run)
            coord.store:wait("stopped")
            run:stop("stopped")
            run:wait("failing", { timeout = 1000 })
          end }
    """
    workers = coord.run(script).workers
    assert [each["state"] for each in workers.values()] == ["error", "interrupted"]


def test_a_c_worker_waits_for_its_puts_as_it_closes(coord, transport):
    run = coord.run(c_worker("close", READ_FIVE), "--transport", transport)
    assert run.result == [1, 2, 3, 4, 5] and "closing gave ok" in run.stdout


def test_a_c_worker_fails_if_its_puts_have_failed_unseen(coord):
    run = coord.run(c_worker("refused"), status=1)
    assert "queue 'q' is closed (and 4 more)" in run.report["cause"]["message"]
    assert "closing gave remote" in run.log("c/0")


def test_a_c_worker_that_exits_with_puts_under_way_has_not_completed(coord, transport):
    run = coord.run(c_worker("exit"), "--transport", transport, status=1)
    assert "room in queue 'q'" in run.report["cause"]["message"]
    assert "the same on" not in run.stderr


def test_a_c_worker_gives_back_the_item_that_it_has_not_read(coord, transport):
    main = """function(run)
      coord.queue("q"):put("item")
      run:wait("c")
      return coord.queue("q"):get { timeout = 0 }
    end"""
    assert coord.run(c_worker("get", main), "--transport", transport).result == "item"


@pytest.mark.parametrize("who", ["w/0", "main"])
def test_os_exit_does_not_pass_over_a_write_that_has_failed(coord, who):
    body = """
        coord.store:put("k", 1)
        coord.store:put("k", 2, { replace = false, async = true })
        os.exit(0)
    """
    cause = coord.run(from_either(body, who), status=1).report["cause"]
    assert cause["worker"] == who and "put in the store has failed" in cause["message"]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ('coord.call_all("w", "m", nil, { async = true })', "refused"),
        (
            'coord.team():allreduce(coord.tensor("u8", { w.rank }), "sum", { async = true })',
            "disagree",
        ),
    ],
)
def test_a_call_to_many_that_has_failed_unseen_fails_the_run(coord, call, named):
    run = coord.run(
        f"""
        return coord.experiment {{ groups = {{ w = {{ count = 2, run = function(w)
          coord.handle("m", function() error("refused") end)
          coord.wait {{ {call} }}
          coord.barrier("b"):wait()
        end }} }} }}""",
        status=1,
    )
    assert named in run.report["cause"]["message"]


SAVING_DAEMON = """
    return coord.experiment {{ main = function() coord.store:wait("up") end,
      groups = {{ d = {{ daemon = true, run = function()
        while not coord.stopping() do coord.store:put("up", true) coord.sleep(0.01) end
        {}
      end }} }} }}
"""


def test_a_write_that_a_stopped_worker_loses_fails_a_run_that_would_have_completed(coord):
    save = 'coord.store:put("up", 1, { replace = false, async = true })'
    assert coord.run(SAVING_DAEMON.format(save), status=1).report["cause"]["worker"] == "d/0"


def test_an_error_that_a_worker_raises_as_it_saves_is_shown_and_fails_the_run(coord):
    run = coord.run(SAVING_DAEMON.format('error("the disk is full")'), status=1)
    assert run.report["cause"]["worker"] == "d/0"
    assert "d/0 raised an error as it was stopped" in run.stderr and "disk is full" in run.stderr


def test_a_c_worker_that_asks_about_a_stop_can_save_after_its_wait_is_ended(coord):
    main = (
        'function(run) coord.store:wait("made") run:stop("c") return coord.store:get("saved") end'
    )
    assert coord.run(c_worker("heed", main)).result == 1


def test_the_error_of_a_broken_team_stands_for_the_sends_that_opening_it_again_ends(coord):
    coord.run("""
        local function work(w)
          local team, x = coord.team(), coord.tensor("u8", { 1 << 24 })
          if w.rank == 0 then
            team:send(1, x, { async = true })
            assert(not pcall(team.allreduce, team, x, "sum", { timeout = 0 }))
            coord.team()
          end
          coord.barrier("b"):wait()
        end
        return coord.experiment { groups = { w = { count = 2, run = work } } }
    """)

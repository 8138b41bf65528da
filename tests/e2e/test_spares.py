"""Spares as real processes. tests/sim/test_sim_evictions.py has the rules of their placement."""

import os
import re
import signal

import pytest

AWAIT_SPARE = """
    local function await_spare(run)
      while not (run:spares("g")[1] or {}).ready do coord.sleep(0.005) end
      return run:spares("g")[1]
    end
"""


@pytest.mark.parametrize("kind", ["run = work", "worker = { configure = work }"])
def test_a_spare_has_evaluated_the_script_and_becomes_the_worker(coord, transport, kind):
    script = f"""{AWAIT_SPARE}
        local evaluated_as = os.getenv("COORD_NAME")
        local function work(w)
          print("working as " .. w.name)
          local told = io.popen("echo $COORD_NAME $COORD_RANK $COORD_ATTEMPT"):read()
          coord.store:put(w.name .. "/" .. w.attempt, {{ w.pid, evaluated_as, told }})
          coord.serve()
        end
        return coord.experiment {{
          groups = {{ g = {{ count = 2, spares = 1, restart = "worker", daemon = true, {kind} }} }},
          main = function(run)
            local turns = {{}}
            for attempt = 1, 2 do
              coord.store:wait("g/1/" .. attempt - 1)
              local spare = await_spare(run)
              run:signal("g/1", "KILL")
              turns[attempt] = {{ spare.pid, coord.store:wait("g/1/" .. attempt) }}
            end
            return {{ turns, await_spare(run).pid }}
          end }}
    """
    run = coord.run(script, "--transport", transport)
    turns, unused = run.result
    for attempt, (pid, told) in enumerate(turns, 1):
        assert told == [pid, "g/spare0", f"g/1 1 {attempt}"]
    assert (run.run_dir / "logs" / "g.1.log").read_text() == "working as g/1\n" * 3
    assert sorted(run.workers) == ["g/0", "g/1"]
    assert not os.path.exists(f"/proc/{unused}")


def test_a_spare_that_is_killed_is_replaced_and_fails_nothing(coord):
    run = coord.start(f"""{AWAIT_SPARE}
        return coord.experiment {{
          groups = {{ g = {{ spares = 1, daemon = true, run = function() coord.serve() end }} }},
          main = function(run)
            local first = await_spare(run).pid
            print("spare " .. first)
            while await_spare(run).pid == first do coord.sleep(0.005) end
          end }}
    """)
    (pid,) = run.expect(r"spare (\d+)")
    status = coord.command("status", "--run-dir", run.run_dir).stdout
    assert re.search(rf"^g/spare0 +spare +- +\S+ +{pid}$", status, re.MULTILINE)
    os.kill(int(pid), signal.SIGKILL)
    assert "g/spare0 (host" in run.wait(0).stderr
    assert run.workers["g/0"]["attempt"] == 0


def test_spares_that_never_get_ready_are_given_up(coord):
    run = coord.start("""
        assert(not (os.getenv("COORD_NAME") or ""):find("spare"), "no rank")
        return coord.experiment {
          groups = { g = { spares = 3, run = function() coord.serve() end } } }
    """)
    run.expect("'g' gets no more spares")
    coord.command("stop", "--run-dir", run.run_dir)
    assert "no rank" in (run.wait(143).run_dir / "logs" / "g.spare0.log").read_text()


def test_a_restart_of_the_run_kills_its_spares_and_makes_new_ones(coord):
    run = coord.run(f"""{AWAIT_SPARE}
        local pids = {{}}
        return coord.experiment {{ groups = {{
          g = {{ spares = 1, daemon = true, restart = "run",
            run = function() coord.serve() end }} }},
          main = function(run)
            table.insert(pids, await_spare(run).pid)
            if #pids == 1 then
              run:signal("g/0", "KILL")
              coord.serve()
            end
            return pids
          end }}
    """)
    assert len(set(run.result)) == 2

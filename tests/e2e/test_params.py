"""Parameter tables beyond the conformance cases: C, `coord why`, and the example."""

import re

import pytest
from harness import ROOT, program
from stuck import ask, experiment, line_of, why

EXAMPLE = ROOT / "examples" / "logistic.lua"


@pytest.mark.parametrize("threads", [1, 2])
def test_c_servers_and_clients_add_up_exactly_and_run_a_function(coord, transport, threads):
    groups = ",".join(
        f"{role} = {{ count = 2, per_process = {threads}, "
        f"cmd = {{ '{program('params')}', '{role}' }} }}"
        for role in ("server", "client")
    )
    main = """main = function(run)
      run:wait("client")
      coord.params("largest"):destroy()
      coord.params("sums"):destroy()
      run:wait("server")
    end,"""
    run = coord.run(experiment(groups, main), "--transport", transport)
    assert sum(map(int, re.findall(r"(\d+) calls", run.stdout))) == 4


def waits(report):
    return {
        wait["workers"][0]: (wait["what"], wait.get("place"), [m["name"] for m in wait["missing"]])
        for wait in report["waits"]
    }


def test_why_names_the_client_that_holds_the_clock_back(coord, transport):
    script = experiment("""
      s = { daemon = true, run = function() coord.params("p"):serve() end },
      w = { count = 3, run = function(w)
        local p = coord.params("p", { servers = "s", clients = "w", staleness = 1 })
        for _ = 1, ({ 5, 2, 4 })[w.rank + 1] do p:clock() end
        if w.rank > 0 then coord.sleep(math.huge) end
        p:pull(coord.tensor("u64", { 1 }))
      end }""")
    run = coord.start(script, "--transport", transport)
    wait = ("the clocks of params 'p' to reach 4", line_of(coord, run, "p:pull"), ["w/1"])
    why(coord, run, lambda report: waits(report) == {"w/0": wait})
    assert re.search(r"w/1 .*sleeping", ask(coord, run, "why").stdout)


def test_why_names_the_server_that_does_not_serve(coord, transport):
    script = experiment("""
      s = { count = 2, run = function(w)
        local p = coord.params("p", { servers = "s" })
        if w.rank == 0 then p:serve() else coord.sleep(math.huge) end
      end },
      w = { run = function()
        coord.params("p"):pull(coord.tensor("u64", { 6 }):copy { 1, 2, 3, 4, 5, 6 })
      end }""")
    run = coord.start(script, "--transport", transport)
    wait = ("the servers of params 'p' to take a pull", line_of(coord, run, ":pull"), ["s/1"])
    why(coord, run, lambda report: waits(report) == {"w/0": wait})


def test_the_example_prints_loss_against_time_for_each_mode(coord):
    run = coord.run(EXAMPLE, "seconds=0.2", "learners=2")
    assert re.search(r"^loss after +synchronous +bounded +asynchronous$", run.stdout, re.M)
    assert len(re.findall(r"^\d\.\d\d s( +0\.\d{4}){3}$", run.stdout, re.M)) == 9


def test_in_the_example_staleness_lets_the_fast_learners_run_ahead(coord):
    """In the simulator, where a loaded machine changes nothing."""
    run = coord.command(
        "sim", EXAMPLE, "seconds=0.6", "--run-dir", "sim", run_dir=coord.folder / "sim"
    )
    fast, slow = (run.workers[name]["result"] for name in ("learner/0", "learner/3"))
    assert fast["synchronous"] <= slow["synchronous"] + 1
    assert slow["bounded"] + 10 < fast["bounded"] <= slow["bounded"] + 17
    assert fast["asynchronous"] > 5 * slow["asynchronous"]
    last = {mode: losses[-1] for mode, losses in run.result.items()}
    assert (
        last["asynchronous"] < last["bounded"] < last["synchronous"] < run.result["synchronous"][0]
    )

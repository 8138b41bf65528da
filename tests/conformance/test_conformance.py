"""Each file of cases, over each transport. suite.lua says how a case is written."""

from pathlib import Path

import pytest
from harness import ROOT

SUITE = Path(__file__).parent / "suite.lua"
NAMES = sorted(path.stem for path in SUITE.parent.glob("cases/*.lua"))
FILES = [name for name in NAMES if not name.startswith("long_")]
LONG_FILES = [pytest.param(name, marks=pytest.mark.full) for name in NAMES if name not in FILES]


def check(run):
    assert run.status == 0, run.stdout + run.stderr[-3000:]
    assert "Sanitizer" not in run.stderr and "runtime error" not in run.stderr, run.stderr


@pytest.mark.parametrize("name", FILES + LONG_FILES)
def test_cases(coord, transport, name):
    words = [f"file={name}", "patience=400" if name.startswith("long_") else "patience=60"]
    run = coord.run(SUITE, *words, "--transport", transport, status=None, timeout=900)
    check(run)
    assert run.result > 0


@pytest.mark.parametrize("seeds", ["--seed=1", pytest.param("--seeds=20", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", FILES)
def test_cases_in_the_simulator(coord, name, seeds):
    """Neighbouring ranks are on different hosts, and messages are delayed."""
    cluster = ["--hosts", "4", "--cpus", "1", "--faults", "delay", seeds]
    check(coord.spawn("sim", SUITE, f"file={name}", "patience=600", *cluster).wait(timeout=900))


def sharing(worlds):
    """Each file takes one of the worlds in turn; a full run has it take all."""
    return [
        pytest.param(name, world, marks=[] if (i - j) % len(worlds) == 0 else pytest.mark.full)
        for i, name in enumerate(FILES)
        for j, world in enumerate(worlds)
    ]


@pytest.mark.parametrize(("name", "transport"), sharing(["auto", "tls"]))
def test_cases_with_three_workers_in_a_process(coord, name, transport):
    words = [f"file={name}", "per_process=3", "patience=60", "--transport", transport]
    run = coord.run(SUITE, *words, status=None, timeout=900)
    check(run)
    assert run.result > 0


@pytest.mark.parametrize("seeds", ["--seed=1", pytest.param("--seeds=5", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", FILES)
def test_cases_with_three_workers_in_a_simulated_process(coord, name, seeds):
    words = [f"file={name}", "per_process=3", "patience=600", seeds]
    cluster = ["--hosts", "4", "--cpus", "1", "--faults", "delay"]
    check(coord.spawn("sim", SUITE, *words, *cluster).wait(timeout=900))


@pytest.mark.parametrize(("learners", "peers", "staleness"), [(1, 1, 0), (4, 2, 0), (5, 1, 2)])
def test_galas_protocol_brings_learners_together(coord, transport, learners, peers, staleness):
    words = [f"learners={learners}", f"peers={peers}", f"staleness={staleness}"]
    run = coord.run(ROOT / "examples" / "gala_protocol.lua", *words, "--transport", transport)
    values = [worker["result"] for worker in run.workers.values()]
    assert len(values) == learners
    assert max(values) - min(values) < 0.01
    assert 0 <= values[0] <= learners - 1


def test_a_restarted_group_does_not_join_the_team_that_its_last_attempt_opened(coord):
    """It takes the replacements to attach in one order, which delays bring about."""
    world = "--hosts 4 --cpus 1 --faults delay=0.3 --delay-time 20ms --seeds 30".split()
    coord.command("sim", SUITE, "file=teams", 'only=restart = "group"', *world)

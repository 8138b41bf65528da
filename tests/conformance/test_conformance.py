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


WORLDS = ["auto", "tls", "sim"]
SHARING = [  # each file takes one world in turn, and in a full run all
    pytest.param(name, world, marks=pytest.mark.full if (i - j) % len(WORLDS) else [])
    for i, name in enumerate(FILES)
    for j, world in enumerate(WORLDS)
    if name != "killing"  # all its groups are `alone`
]


@pytest.mark.parametrize(("name", "world"), SHARING)
def test_cases_with_three_workers_in_a_process(coord, name, world):
    words = [SUITE, f"file={name}", "per_process=3"]
    if world == "sim":
        cluster = ["--hosts", "4", "--cpus", "1", "--faults", "delay", "--seed=1"]
        check(coord.spawn("sim", *words, "patience=600", *cluster).wait(timeout=900))
    else:
        check(coord.run(*words, "patience=60", "--transport", world, status=None, timeout=900))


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

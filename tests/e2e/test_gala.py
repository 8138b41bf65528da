"""The GALA example really learns, and it is gossip that keeps its learners together."""

import pytest
from harness import ROOT

GALA = ROOT / "examples" / "gala" / "experiment.lua"
SOLVED = 475


@pytest.mark.parametrize("seed", [1, 2])
def test_the_learners_solve_cartpole(coord, transport, seed):
    run = coord.run(GALA, f"seed={seed}", "--transport", transport)
    assert run.result["mean_return"] >= SOLVED
    assert "[learner/3] update 1000 of 1000" in run.stdout
    assert len(run.records("metrics.jsonl")) == 4 * 5


@pytest.mark.full
def test_nineteen_seeds_in_twenty_solve_it(coord, transport):
    runs = [coord.run(GALA, f"seed={seed}", "--transport", transport) for seed in range(1, 21)]
    returns = [run.result["mean_return"] for run in runs]
    assert sum(each >= SOLVED for each in returns) >= 19, returns


def test_weights_stay_close_with_gossip_and_drift_apart_without(coord):
    assert coord.run(GALA).result["spread"] < 0.01
    assert coord.run(GALA, "mode=none").result["spread"] > 0.05


@pytest.mark.parametrize(
    "words",
    [
        ["mode=sync", "topology=exponential"],
        ["mode=push_sum", "peers=2", "learners=3", "staleness=1"],
    ],
)
def test_it_learns_in_the_other_modes(coord, words):
    assert coord.run(GALA, *words).result["mean_return"] >= 200

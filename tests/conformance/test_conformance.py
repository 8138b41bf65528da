"""Each file of cases, over each transport. suite.lua says how a case is written."""

from pathlib import Path

import pytest
from harness import ROOT

HERE = Path(__file__).parent
FILES = [
    pytest.param(path.stem, marks=[pytest.mark.full] if path.stem.startswith("long_") else [])
    for path in sorted(HERE.glob("cases/*.lua"))
]


@pytest.mark.parametrize("name", FILES)
def test_cases(coord, transport, name):
    words = [f"file={name}", "--transport", transport]
    if name.startswith("long_"):
        words.append("patience=400")
    run = coord.run(HERE / "suite.lua", *words, status=None, timeout=900)
    assert run.status == 0, run.stdout + run.stderr[-3000:]
    assert run.result > 0
    assert "Sanitizer" not in run.stderr and "runtime error" not in run.stderr, run.stderr


@pytest.mark.parametrize(("learners", "peers", "staleness"), [(1, 1, 0), (4, 2, 0), (5, 1, 2)])
def test_galas_protocol_brings_learners_together(coord, transport, learners, peers, staleness):
    words = [f"learners={learners}", f"peers={peers}", f"staleness={staleness}"]
    run = coord.run(ROOT / "examples" / "gala_protocol.lua", *words, "--transport", transport)
    values = [worker["result"] for worker in run.workers.values()]
    assert len(values) == learners
    assert max(values) - min(values) < 0.01
    assert 0 <= values[0] <= learners - 1

from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", sorted(path.stem for path in HERE.glob("*_test.lua")))
def test_file(coord, name):
    run = coord.run(HERE / "run_tests.lua", f"file={name}")
    assert run.workers["tests/0"]["result"] > 0

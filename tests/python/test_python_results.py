"""A Python worker's result, as result.json has it."""

import sys

from harness import BUILD


def test_a_result_keeps_its_nones_and_keys(coord):
    value = '{"list": [1, None, 3, None], "nil": None, "map": {1: "a"}, "k": 1, b"k": b"2", 1.0: 3}'
    coord.write(f"import coord\ncoord.result({value})", "job.py")
    script = f"""
        local cmd = {{ "{sys.executable}", "job.py" }}
        return coord.experiment {{ groups = {{ g = {{ cmd = cmd }} }} }}
    """
    run = coord.run(script, env={"PYTHONPATH": str(BUILD / "python")})
    kept = {"list": [1, None, 3, None], "nil": None, "map": {"1": "a"}}
    assert run.workers["g/0"]["result"] == kept | {"k": 1, "k (bytes)": "2", "1.0": 3}

import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", sorted(path.stem for path in HERE.glob("*_test.lua")))
def test_file(coord, name):
    run = coord.run(HERE / "run_tests.lua", f"file={name}")
    assert run.workers["tests/0"]["result"] > 0


@pytest.mark.skipif(not Path("/usr/share/i18n/locales/de_DE").exists(), reason="needs `locales`")
def test_metrics_read_the_same_under_a_decimal_comma(coord):
    compile_locale = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", coord.folder / "de_DE"]
    subprocess.run(compile_locale, check=True)
    script = """
        return coord.experiment { main = function()
          local tracks = require "coord.tracks"
          local known = { x = { w = tracks.new() } }
          local line = '{"format":1,"name":"x","time":2.5,"value":1.25e-1,"worker":"w"}\\n'
          assert(os.setlocale("de_DE", "numeric"))
          tracks.scan(line, known, error)
          os.setlocale("C")
          local value, _, time = known.x.w:last()
          return { value, time }
        end }
    """
    assert coord.run(script, env=os.environ | {"LOCPATH": str(coord.folder)}).result == [0.125, 2.5]

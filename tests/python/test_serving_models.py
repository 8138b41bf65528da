"""The tasks profile, train and background, and the PyTorch worker."""

import csv
import json
import random
import signal
import subprocess
import sys

import pytest
from harness import ROOT, TORCH_PYTHON, need_in_torch_python, needs_torch, until
from launching import ENV

EXAMPLES = ROOT / "examples" / "serving"
HEADER = "model,start,end,bs,seq_len,model,start,end,bs,seq_len,median,mean,var".split(",")
SLOW = 600

# In place of a Python with PyTorch: a worker that takes 1 ms a segment, and checks their order.
STAND_IN = f"""#!{sys.executable}
import time, coord
segments, reached = coord.self().config["model"]["segments"], {{}}
def run(part, caller):
    assert part["first"] < part["last"] <= segments
    assert len(part["input"]) if part["first"] == 0 else reached[part["query"]] == part["first"]
    reached[part["query"]] = part["last"]
    time.sleep(0.001 * (part["last"] - part["first"]))
coord.handle("run", run)
coord.handle("forget", lambda args, caller: reached.clear())
coord.ready()
coord.serve()
"""


@pytest.fixture
def stand_in(coord):
    path = coord.write(STAND_IN, "stand_in")
    path.chmod(0o755)
    return f"python={path}"


def task(coord, name, *words, status=0):
    return coord.run(EXAMPLES / f"{name}.lua", *words, env=ENV, status=status, timeout=SLOW)


def rows_of(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_a_killed_profile_goes_on_where_it_was(coord, stand_in):
    words, path = (stand_in, "batches=4,8", "repeats=2"), coord.folder / "profile.csv"
    first = coord.start(EXAMPLES / "profile.lua", *words, "rounds=100000", env=ENV)
    until(lambda: path.exists() and len(rows_of(path)) > 6)
    first.send(signal.SIGKILL)
    first.wait()
    kept = path.read_text().splitlines(keepends=True)[:6]
    path.write_text("".join(kept) + "small_cnn,0,6,8,0,small_tr")

    second = task(coord, "profile", *words, "rounds=3")
    assert second.result == {"profile": "profile.csv", "rows": 12, "timed": 7}
    assert "5 of 12 groups are in" in second.stdout and "12 of 12 groups, 0 s" in second.stdout
    assert path.read_text().startswith("".join(kept))
    task(coord, "profile", *words, "rounds=3", "out=unbroken.csv")
    header, *rows = rows_of(path)
    assert header == HEADER
    assert [row[:10] for row in rows] == [
        r[:10] for r in rows_of(coord.folder / "unbroken.csv")[1:]
    ]
    for row in rows:
        longest = max(int(row[2]) - int(row[1]), int(row[7]) - int(row[6]))
        assert float(row[10]) >= 1000 * longest > 0

    before = path.read_text()
    assert task(coord, "profile", *words, "rounds=2").result["timed"] == 0
    other = task(coord, "profile", *words, "seed=2", status=1)
    assert "profile.csv was begun with other arguments" in other.stderr
    assert path.read_text() == before


def test_a_file_that_is_no_profile_is_not_written_over(coord, stand_in):
    notes = coord.write("my notes", "notes.txt")
    assert "is not a profile" in task(coord, "profile", stand_in, f"out={notes}", status=1).stderr
    assert notes.read_text() == "my notes"


@pytest.mark.parametrize(
    "name, word, message",
    [
        ("profile", "models=resnet50,brt", "there is no model 'brt'"),
        ("profile", "models=bert,bert", "named twice"),
        ("profile", "together=3", "together is 1 to 2"),
        ("profile", "batches=4,0", "batches count from 1"),
        ("profile", "repeats=0", "repeats count from 1"),
        ("profile", "device=tpu", "cpu or cuda"),
        ("background", "queries=0", "queries must be 1 or more"),
        ("train", "seed=2", "profile=FILE"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_starts(coord, name, word, message):
    assert message in task(coord, name, word, status=2).stderr


def test_train_returns_both_errors_and_names_a_bad_cell(coord):
    chance, lines = random.Random(1), ["\ufeffTwo models", "", ";".join(HEADER)]
    for _ in range(500):
        a, b, batch = chance.randint(0, 18), chance.randint(1, 12), chance.choice([4, 8, 16, 32])
        time = (1000 + max(40 * a * batch, 700 * b)) * chance.gauss(1, 0.01)
        lines.append(f"resnet50;0;{a};{batch};0;bert;0;{b};8;32;{time:.1f};{time:.1f};9.5")
    coord.write("\r\n".join(lines).encode(), "times.csv")
    run = task(coord, "train", "profile=times.csv", "steps=3000")
    assert set(run.result) == {"mape_mlp", "mape_linear"}
    assert 0.005 < run.result["mape_mlp"] < min(0.06, run.result["mape_linear"] / 2)
    assert json.loads((run.run_dir / "predictor.json").read_text())["format"] == 1

    lines[9] = lines[9].replace(";8;32;", ";eight;32;")
    coord.write("\r\n".join(lines).encode(), "times.csv")
    assert "row 10, column 9 (bs)" in task(coord, "train", "profile=times.csv", status=1).stderr


def test_background_times_a_model_alone_and_beside_another(coord, stand_in):
    result = task(coord, "background", stand_in, "queries=10").result
    for times in result["alone"], result["beside"]:
        assert 0.004 <= times["median"] <= times["p99"]
    assert result["slowdown"] == result["beside"]["median"] / result["alone"]["median"]
    assert result["background_queries"] >= 2


@needs_torch
def test_two_small_models_go_through_profile_train_and_serve(coord):
    words = "models=small_cnn,small_transformer", "batches=2,4", "lengths=8,16"
    words += (f"python={TORCH_PYTHON}",)
    assert task(coord, "profile", *words, "rounds=15", "repeats=3").result["rows"] == 60
    task(coord, "train", "profile=profile.csv", "steps=2000", "out=small.json")
    load = "rate=300", "queries=60", "targets=300", "policy=abacus"
    result = task(coord, "serve", *words, "predictor=small.json", *load).result
    assert result["all"]["queries"] == result["all"]["on_time"] == 60
    assert all(result["models"][name]["on_time"] for name in ("small_cnn", "small_transformer"))

    refused = coord.start(EXAMPLES / "serve.lua", "models=small_cnn,bert", "predictor=small.json")
    assert refused.wait().status != 0 and "not for small_cnn with bert" in refused.stderr


MANUAL = (ROOT / "docs" / "serving-models.md").read_text()
OWN_MODEL = MANUAL.split("```python\n")[1].split("```")[0]


@needs_torch
def test_a_model_run_in_pieces_gives_the_output_of_the_whole(py):
    def client():
        import importlib

        import coord
        import torch

        def run(name, query, first, last, x=None):
            length = 8 if name == "small_transformer" else 0
            part = {"query": query, "first": first, "last": last, "batch": 2, "length": length}
            return coord.call(f"{name}/0", "run", part | {"input": x})

        def refusal(*args):
            try:
                run(*args)
            except coord.Remote as problem:
                return problem.message

        for name, module, function, segments, draw in [
            ("own", "own_model", "layers", 3, lambda: torch.randn(2, 5)),
            ("small_transformer", "coord._models", None, 4, lambda: torch.randint(1000, (2, 8))),
        ]:
            torch.manual_seed(0)
            layers = getattr(importlib.import_module(module), function or name)()
            whole = torch.nn.Sequential(*layers).eval()
            inputs = {cut: draw() for cut in range(1, segments)}
            for cut, x in inputs.items():  # all are under way at once
                assert run(name, cut, 0, cut, x) is None
            for cut, x in inputs.items():
                torch.testing.assert_close(run(name, cut, cut, segments), whole(x))
            assert not torch.allclose(whole(inputs[1]), whole(inputs[2]))

        x = torch.ones(2, 5)
        assert torch.equal(run("own", 1, 0, 3, x.double().numpy()), run("own", 1, 0, 3, x))
        for query in 1, 2, 3, 4:
            run("own", query, 0, 1, x)
        assert "query 1 of own is at segment 1, not 2" in refusal("own", 1, 2, 3)
        assert run("own", 1, 1, 3) == {"forgotten": True}
        assert "has segments 0 to 3, not 1 to 4" in refusal("own", 9, 1, 4)
        assert "[2, 5], not torch.float32[2, 6]" in refusal("own", 9, 0, 1, torch.ones(2, 6))
        assert "with a tensor" in refusal("own", 9, 0, 1, "text")
        return [coord.call("own/0", "forget", args) for args in ({"query": 9}, {"query": 2}, {})]

    py.command.write(OWN_MODEL, "own_model.py")
    groups = f"""
        own = (function()
          local models = require "serving.models"
          models.define("own", {{ segments = 3, build = "own_model:layers", shape = {{ 5 }} }})
          return models.worker("own", {{ python = "{TORCH_PYTHON}" }})
        end)(),
        small_transformer =
          require("serving.models").worker("small_transformer", {{ python = "{TORCH_PYTHON}" }}),
    """
    run = py.start(client, python=TORCH_PYTHON, groups=groups).wait(0, SLOW)
    assert run.workers["py/0"]["result"] == [3, 2, 0]


# Each library's own model, with the same seed, against the worker taking one segment at a time.
SEVEN = """
import json, sys, torch, torchvision, transformers
from coord.serving import _Worker
torch.set_grad_enabled(False)
for model in json.loads(sys.argv[1]):
    name, length = model["name"], model["lengths"][0]
    worker = _Worker(model, "cpu", 0)
    torch.manual_seed(0)
    if name == "bert":
        net = transformers.BertModel(transformers.BertConfig()).eval()
        whole, x = lambda x: net(x).pooler_output, torch.randint(30000, (2, length))
    else:
        options = {"aux_logits": False, "init_weights": True} if name == "inception_v3" else {}
        whole = torchvision.models.get_model(name, **options).eval()
        x = torch.randn(2, *model["shape"])
    for i in range(model["segments"]):
        part = {"query": 1, "first": i, "last": i + 1, "batch": 2, "length": length, "input": x}
        output = worker.run(part, "")
    assert output.isfinite().all() and not torch.allclose(output[0], output[1]), name
    assert all(len(segment) == 1 for segment in worker.segments), name
    torch.testing.assert_close(output, whole(x))
    print(name, len(worker.segments))
"""


@pytest.mark.full
def test_the_seven_models_in_pieces_give_what_their_libraries_do(coord):
    need_in_torch_python("torchvision", "transformers")
    segments = dict(resnet50=18, resnet101=35, resnet152=52, inception_v3=14)
    segments |= dict(vgg16=19, vgg19=22, bert=12)
    script = """
        local names = coord.args({ models = { "" } }).models
        return coord.experiment { main = function()
          for i, name in ipairs(names) do names[i] = require("serving.models").get(name) end
          return names
        end }
    """
    models = coord.run(script, "models=" + ",".join(segments)).result
    words = [TORCH_PYTHON, "-c", SEVEN, json.dumps(models)]
    shown = subprocess.check_output(words, env=ENV | {"HF_HUB_OFFLINE": "1"}, text=True)
    assert shown.splitlines() == [f"{name} {count}" for name, count in segments.items()]

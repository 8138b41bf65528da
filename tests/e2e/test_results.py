"""A value that is written as JSON is kept whole."""

import array
import json
import random
import re

from stuck import ask


def returning(expression):
    return f"\nreturn coord.experiment {{ name = 'r', main = function() return {expression} end }}"


def elements(folder, tensor, code):
    assert tensor["values"] is None
    return array.array(code, (folder / tensor["file"]).read_bytes())


def test_a_large_tensor_is_kept_in_a_file_that_goes_with_its_result(coord):
    script = returning("{ coord.tensor('f32', { 2, 1 << 20 }):fill(0.5) }")
    folder = coord.run(script).run_dir
    assert coord.run(returning("1"), run_dir=folder).result == 1
    (tensor,) = json.loads((folder / "earlier/1/result.json").read_text())["result"]
    assert (tensor["dtype"], tensor["shape"]) == ("f32", [2, 1 << 20])
    assert elements(folder / "earlier/1", tensor, "f") == array.array("f", [0.5]) * (2 << 20)
    assert not (folder / "result-tensors").exists()


def test_a_workers_own_files_among_the_tensors_are_kept(coord):
    script = """
        return coord.experiment { name = 'r', main = function()
          local folder = coord.self().run_dir .. "/result-tensors"
          assert(os.execute(("mkdir -p %s && echo mine > %s/1.bin"):format(folder, folder)))
          return coord.tensor("u8", { 1 << 21 }):fill(3)
        end }
    """
    run = coord.run(script)
    assert elements(run.run_dir, run.result, "B") == array.array("B", [3]) * (1 << 21)
    coord.run(returning("1"), "--resume", run_dir=run.run_dir)
    assert [each.read_text() for each in (run.run_dir / "result-tensors").iterdir()] == ["mine\n"]


def test_a_result_has_no_limit_of_its_own(coord, transport):
    script = """
        local function make()
          local weights = coord.tensor("i32", { 17 << 20 })
          weights[#weights] = 7
          return weights
        end
        return coord.experiment { groups = { g = { run = make } }, main = make }
    """
    run = coord.run(script, "--transport", transport)
    for tensor in run.result, run.workers["g/0"]["result"]:
        kept = elements(run.run_dir, tensor, "i")
        assert (len(kept), kept[-1]) == (17 << 20, 7)


def test_a_u64_keeps_its_sign(coord):
    result = coord.run(returning("coord.tensor('u64', { 2 }):copy { math.maxinteger, -1 }")).result
    assert result["values"] == [2**63 - 1, str(2**64 - 1)]


def test_every_key_has_a_name_of_its_own(coord):
    keys = r"""
        [1] = 1, ["1"] = 2, ["1 (number)"] = 3, [true] = 4, ["true"] = 5, [0.3] = 6,
        [0.1 + 0.2] = 7, ["\xff"] = 8, ["\\xff"] = 9, ["a\0"] = 10
    """
    run = coord.run(returning(f"{{ {keys} }}"))
    names = ["1 (number) (number)", "1", "1 (number)", "true (boolean)", "true", "0.3"]
    names += ["0.30000000000000004", r"\xff (bytes)", r"\xff", r"a\x00"]
    assert run.result == {name: number for number, name in enumerate(names, 1)}
    assert "completed" in coord.command("status", "--run-dir", run.run_dir).stdout


def test_bytes_can_be_read_back(coord):
    chance = random.Random(1)
    pieces = [b"\\", b"x", b"ff", b"\0", b"\xc3", "é".encode(), b"\\x41"]
    blobs = [b"\xff" + b"".join(chance.choices(pieces, k=12)) for _ in range(200)]
    literals = ", ".join('"' + "".join(f"\\{byte}" for byte in blob) + '"' for blob in blobs)
    written = coord.run(returning(f"{{ {literals} }}")).result

    def unescape(text):
        return re.sub(rb"\\x(..)", lambda found: bytes.fromhex(found[1].decode()), text.encode())

    assert [unescape(text) for text in written] == blobs


def test_a_call_prints_a_large_tensor_whole_and_refuses_a_name_that_comes_twice(coord):
    run = coord.start("""
        return coord.experiment { main = function()
          coord.handle("ones", function() return coord.tensor("u8", { (1 << 20) + 1 }):fill(1) end)
          print("serving")
          coord.serve()
        end }
    """)
    run.expect("serving")
    answer = json.loads(ask(coord, run, "call", "main", "ones", "--json").stdout)
    assert answer["values"] == [1] * (2**20 + 1)
    twice = ask(coord, run, "call", "main", "ones", '{"a": 1, "a": 2}', status=2)
    assert "duplicate object key" in twice.stderr


def test_a_calls_arguments_keep_their_nulls(coord):
    run = coord.start("""
        return coord.experiment { main = function()
          coord.handle("echo", function(args) return args end)
          print("serving")
          coord.serve()
        end }
    """)
    run.expect("serving")
    args = {"a": None, "b": [None, 1, None]}
    assert json.loads(ask(coord, run, "call", "main", "echo", json.dumps(args)).stdout) == args

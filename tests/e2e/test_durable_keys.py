"""Durable keys: once `put` has returned, nothing short of losing the disk loses the key."""

import contextlib
import os
import random
import re
import signal
import sqlite3
import time

import pytest
from harness import ended, program
from mounts import small_disks


def with_main(body, name="keys"):
    return f"""
        local store, durable = coord.store, {{ durable = true }}
        return coord.experiment {{ name = "{name}", main = function(run) {body} end }}
    """


LIST = with_main("return store:list('')")
FILL = "for i = 1, 40 do store:put('key/' .. i, ('value %d '):format(i):rep(50), durable) end"
DIE = " os.execute('kill -9 ' .. coord.self().pid)"


def resume(coord, run, script=LIST, **options):
    return coord.run(script, "--resume", run_dir=run.run_dir, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("ending, status", [("", 0), (DIE, -9)], ids=["completed", "killed"])
def test_resume_finds_the_durable_keys_and_no_others(coord, ending, status):
    changes = r"""
        store:put("value", { 1, 2.5, "\0", { t = coord.tensor("i32", { 2 }):fill(7) } }, durable)
        store:put("large", coord.tensor("f32", { 1 << 21 }):fill(1), durable)
        store:put("passing", 1)
        for _, key in ipairs { "replaced", "added", "swapped", "deleted", "demoted" } do
          store:put(key, 1, durable)
        end
        store:put("replaced", 2)
        store:add("added", 2)
        store:cas("swapped", 1, 4)
        store:delete("deleted")
        store:put("demoted", 5, { durable = false })
    """
    first = coord.run(with_main(changes + ending), status=status)
    read = with_main("local all = store:list('') all.large = all.large:sum() return all")
    tensor = {"dtype": "i32", "shape": [2], "values": [7, 7]}
    expected = {"value": [1, 2.5, "\0", {"t": tensor}], "large": 1 << 21}
    for _ in range(2):
        assert resume(coord, first, read).result == expected | dict(replaced=2, added=3, swapped=4)


def test_without_resume_a_run_starts_empty_and_the_earlier_keys_are_set_aside(coord):
    first = coord.run(with_main("store:put('old', 1, durable)" + DIE), status=-9)
    fresh = with_main("store:put('new', 2, durable) return store:list('')")
    assert coord.run(fresh, run_dir=first.run_dir).result == {"new": 2}
    assert resume(coord, first).result == {"new": 2}
    assert coord.run(LIST, "--resume", run_dir=first.run_dir / "earlier" / "1").result == {"old": 1}


def test_resume_on_a_new_directory_starts_from_nothing(coord):
    assert coord.run(LIST, "--resume").result == {}


def test_another_experiments_directory_is_refused_and_left_untouched(coord):
    first = coord.run(with_main(FILL, name="theirs"))
    before = contents(first.run_dir)
    message = resume(coord, first, status=2).stderr
    assert "'theirs'" in message and "'keys'" in message and contents(first.run_dir) == before


def edit(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def execute(statement):
    def change(path):
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(statement)

    return change


DAMAGE = {
    "overwritten": (edit(lambda data: b"not a database\n" * 100), "damaged"),
    "emptied": (edit(lambda data: b""), "damaged"),
    "cut short": (edit(lambda data: data[: len(data) // 2]), "damaged"),
    "page zeroed": (edit(lambda data: data[:-4096] + bytes(4096)), "damaged"),
    "value changed": (edit(lambda data: data.replace(b"value 7 ", b"value 8 ")), "damaged"),
    "table dropped": (execute("DROP TABLE keys"), "damaged"),
    "foreign": (execute("PRAGMA application_id = 7"), "not a database of coord's"),
    "newer": (execute("PRAGMA user_version = 2"), "format 2, from a newer release"),
}


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("ending, status", [("", 0), (DIE, -9)], ids=["completed", "killed"])
def test_a_damaged_or_newer_database_is_refused_and_left_untouched(coord, kind, ending, status):
    first = coord.run(with_main(FILL + ending), status=status)
    harm, words = DAMAGE[kind]
    harm(first.run_dir / "keys.sqlite")
    before = contents(first.run_dir)
    message = resume(coord, first, status=2).stderr
    assert "keys.sqlite" in message and words in message and message.count("\n") == 1
    assert contents(first.run_dir) == before


@pytest.mark.parametrize("harm", [os.remove, DAMAGE["emptied"][0]], ids=["removed", "emptied"])
def test_a_journal_without_its_database_is_refused_and_left_untouched(coord, harm):
    first = coord.run(with_main(FILL + DIE), status=-9)
    harm(first.run_dir / "keys.sqlite")
    before = contents(first.run_dir)
    assert "damaged" in resume(coord, first, status=2).stderr
    assert contents(first.run_dir) == before


@pytest.mark.parametrize("text, words", [("{", "damaged"), ('{"format": 2}', "newer release")])
def test_a_damaged_or_newer_description_is_refused(coord, text, words):
    first = coord.run(with_main(FILL))
    (first.run_dir / "run.json").write_text(text)
    before = contents(first.run_dir)
    assert words in resume(coord, first, status=2).stderr and contents(first.run_dir) == before


@pytest.mark.parametrize("full_from_the_start", [False, True])
def test_a_full_disk_refuses_a_put_and_loses_no_acknowledged_key(coord, full_from_the_start):
    script = with_main(f"""
        local count, ballast = 0, coord.self().run_dir .. "/ballast"
        local size = {"4M" if full_from_the_start else "500K"!r}
        os.execute(("head -c %s /dev/zero > %s"):format(size, ballast))
        local function put() store:put("key/" .. count, ("x"):rep(10000), durable) end
        local saved, problem = pcall(put)
        while saved do
          count = count + 1
          saved, problem = pcall(put)
        end
        print("refused", count, problem.code, store:get("key/" .. count), problem.message)
        os.remove(ballast)
        store:put("after", "x", durable)
        {DIE}
    """)
    disk = coord.folder / "disk"
    disk.mkdir()
    with small_disks(coord.folder, {disk: "2m"}) as mounts:
        first = coord.run(script, run_dir=disk / "run", prefix=mounts.prefix, status=-9)
        (count,) = first.expect(r"^refused\t(\d+)\tio\tnil\t.*(?:full|No space)")
        sizes = "local all = store:list('') for k, v in pairs(all) do all[k] = #v end return all"
        again = resume(coord, first, with_main(sizes), prefix=mounts.prefix)
        again.run_dir = mounts.outside(again.run_dir)
        assert again.result == {f"key/{i}": 10000 for i in range(int(count))} | {"after": 1}
    assert (int(count) == 0) == full_from_the_start


@pytest.mark.parametrize(
    "harm", ["rm keys.sqlite", "cp keys.sqlite copy && mv copy keys.sqlite", 'rm -r "$PWD"']
)
def test_a_put_raises_once_the_file_is_gone(coord, harm):
    script = with_main(f"""
        store:put("key", 1, durable)
        os.execute("cd " .. run.dir .. [[ && {harm} ]])
        local _, problem = pcall(store.put, store, "key", 2, durable)
        return {{ problem.code, store:get("key") }}
    """)
    assert coord.run(script).result == ["io", 1]


def test_keys_are_durable_where_there_are_no_locks(coord):
    prefix = [program("without_locks")]
    first = coord.run(with_main("store:put('key', 1, durable)"), prefix=prefix)
    assert resume(coord, first, prefix=prefix).result == {"key": 1}


def test_another_program_cannot_open_a_live_runs_keys(coord):
    run = coord.start(with_main(FILL + " print('saved') coord.sleep(math.huge)"))
    run.expect("saved")
    with contextlib.closing(sqlite3.connect(run.run_dir / "keys.sqlite", timeout=0)) as database:
        pytest.raises(sqlite3.OperationalError, database.execute, "SELECT * FROM keys").match(
            "locked"
        )


WRITERS = """
    local args = coord.args { round = 0 }
    local function value(key) return key:rep(#key % 2 == 0 and 3 or 3000) end
    return coord.experiment {
      name = "keys",
      groups = { g = { count = args.round < 0 and 0 or 3, run = function(w)
        local acknowledged = assert(io.open("acknowledged", "a"))
        for i = 1, 100000 do
          local key = ("%d/%d/%d"):format(args.round, w.rank, i)
          coord.store:put(key, value(key), { durable = true })
          acknowledged:write(key, "\\n"):flush()
          if i == 1 then print("pid " .. w.pid) end
        end
      end } },
      main = function()
        local found = {}
        for key, held in pairs(args.round < 0 and coord.store:list("") or {}) do
          found[key] = held == value(key)
        end
        return found
      end,
    }
"""


@pytest.mark.parametrize("rounds", [5, pytest.param(100, marks=pytest.mark.full)])
def test_every_acknowledged_key_survives_kills_at_random_moments(coord, rounds):
    chance, run_dir = random.Random(rounds), coord.folder / "run"
    record = coord.write("", "acknowledged")
    for number in range(rounds):
        run = coord.start(WRITERS, f"round={number}", "--resume", run_dir=run_dir)
        if number % 3:  # otherwise the kill may fall in the start, or in the recovery
            run.expect("pid")
        time.sleep(chance.uniform(0, 0.04))
        pids = [int(pid) for pid in re.findall(r"pid (\d+)\n", run.stdout)]
        for pid in [run.pid, *(pids if number % 2 else [])]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        run.wait(-signal.SIGKILL)
        assert all(ended(pid) for pid in pids)
        acknowledged = set(record.read_text().split())
        found = resume(coord, run, WRITERS.replace("round = 0", "round = -1")).result
        assert all(found.values()) and acknowledged <= set(found)
    assert len(acknowledged) >= rounds // 2

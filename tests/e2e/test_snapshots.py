"""Saving and loading parameter tables. The files are also read and written here, by the manual."""

import os
import re
import signal
import struct
import zlib

import pytest
from stuck import Suspended, experiment, pids

HEAD = """
local function range(count)
  local keys = coord.tensor("u64", { count })
  for i = 1, count do keys[i] = i - 2 end
  return keys
end
local function filled(count, value) return coord.tensor("f32", { count }):fill(value) end
local function attempt(...)
  local ok, problem = pcall(...)
  return ok and "ok" or tostring(problem)
end
"""


def script(main, servers=2, options="", serve="", groups=""):
    """`main` has the table as `p`."""
    opened = f"local p = coord.params('p', {{ servers = 's', {options} }})"
    return HEAD + experiment(
        f"""s = {{ count = {servers}, daemon = true, run = function(w)
              {opened} p:serve {{ {serve} }}
            end }}, {groups}""",
        f"main = function(run) {opened}\n{main}\nend,",
    )


def encode(rows, version=1, dtype=8, width=1, count=None):
    """One chunk of f32 rows of width 1."""
    header = struct.pack("<8sIIQQQ", b"COORDPAR", version, dtype, width, count or len(rows), 0)
    size = len(rows)
    chunk = struct.pack(f"<QQQ{size}Q{size}f", 0, size, size, *rows, *rows.values())
    checksums = [struct.pack("<I", zlib.crc32(data)) for data in (header, header + chunk)]
    return header + checksums[0] + chunk + checksums[1]


def decode(data):
    """The values of a snapshot of f32 rows of width 1 with no moments."""
    *kind, count, moments, checksum = struct.unpack_from("<8sIIQQQI", data)
    assert (kind, moments, checksum) == ([b"COORDPAR", 1, 8, 1], 0, zlib.crc32(data[:40]))
    at, rows = 44, {}
    while at < len(data):
        section, size, elements = struct.unpack_from("<QQQ", data, at)
        *items, stored = struct.unpack_from(f"<{size}Q{size}fI", data, at + 24)
        checksum = zlib.crc32(data[at : at + 24 + 12 * size], checksum)
        assert (section, elements, stored) == (0, size, checksum)
        rows.update(zip(items[:size], items[size:], strict=True))
        at += 28 + 12 * size
    assert len(rows) == count
    return rows


def test_the_file_is_as_the_manual_says_and_a_load_replaces_the_table(coord, transport):
    rows = {0: 1.5, 2**64 - 1: -2.0, 2: 3.0}
    coord.write(encode(rows), "given file")
    main = """
      p:push(range(9), filled(9, 7))
      return { p:load("given file"), p:pull(range(5)):totable(), p:save("taken") }"""
    assert coord.run(script(main), "--transport", transport).result == [3, [-2, 1.5, 0, 3, 0], 3]
    assert decode((coord.folder / "taken").read_bytes()) == rows


def test_a_table_of_many_chunks_loads_on_another_number_of_servers(coord, transport):
    head = """
      local keys, values = range(900000), filled(900000, 0)
      for i = 1, #values do values[i] = i end"""
    save = head + " p:push(keys, values) return p:save('big')"
    assert coord.run(script(save, 2), "--transport", transport).result == 900000
    load = f"""{head}
      assert(p:load("big") == #keys)
      local got = p:pull(keys)
      for i = 1, #values do assert(got[i] == i) end"""
    coord.run(script(load, 3), "--transport", transport)


@pytest.mark.parametrize(
    ("options", "elements", "lengths"),
    [
        ("width = 1", 60, "nil"),
        ("width = 5", 300, "nil"),
        ("ragged = true", 120, "coord.tensor('i64', { 60 }):fill(2)"),
    ],
)
def test_adam_goes_on_after_a_load_as_if_it_had_not_stopped(coord, options, elements, lengths):
    steps = f"""
      local function step(size)
        return (p:pushpull(range(60), filled({elements}, size), {{ lengths = {lengths} }}))
      end"""
    first = steps + " step(3) step(-1) p:save('adam') return step(0.5):totable()"
    second = steps + " step(100) p:load('adam') return step(0.5):totable()"
    adam = "update = 'adam', lr = 0.1"
    unbroken = coord.run(script(first, 3, options, adam)).result
    assert coord.run(script(second, 1, options, adam)).result == unbroken
    assert len(unbroken) == elements and all(-0.19 < value < -0.17 for value in unbroken)


def test_an_empty_table_is_saved_and_loaded(coord):
    main = """
      p:save("none")
      p:push(range(4), filled(4, 1))
      return { p:load("none"), p:pull(range(4)):sum() }"""
    assert coord.run(script(main)).result == [0, 0]


def test_a_bad_snapshot_is_refused_and_the_table_stays_as_it_was(coord):
    good = encode({1: 1.0, 2: 2.0, 3: 3.0})
    bad = {f"cut{size}": (good[:size], "invalid: .*truncated") for size in range(len(good))}
    for at in range(len(good)):
        flipped = good[:at] + bytes([good[at] ^ 0x10]) + good[at + 1 :]
        bad[f"flip{at}"] = (flipped, "invalid: |mismatch: .*format version")
    bad |= {
        "longer": (good + b"\0", "invalid: .*damaged: it goes on"),
        "newer": (encode({1: 1.0}, version=2), "mismatch: .*format version 2, .* reads version 1"),
        "wider": (encode({1: 1.0}, width=2), "mismatch: .*of width 2, and the table has .* 1"),
        "f64": (encode({1: 1.0}, dtype=9), "mismatch: .*rows of f64"),
        "boastful": (encode({1: 1.0}, count=2**60), "invalid: .*truncated"),
        "text": (b"key,value\r\n1,2\r\n", "invalid: .*is not a snapshot"),
    }
    for name, (data, _) in bad.items():
        coord.write(data, name)
    os.mkfifo(coord.folder / "pipe")
    expected = {name: pattern for name, (_, pattern) in bad.items()}
    expected |= {"absent": "not_found: ", ".": "invalid: .*not a regular", "pipe": "invalid: "}
    main = f"""
      local said = {{}}
      p:push(range(9), filled(9, 7))
      for name in ("{" ".join(expected)}"):gmatch("%S+") do
        said[name] = attempt(p.load, p, name)
        assert(p:pull(range(12)):sum() == 63, name)
      end
      return said"""
    said = coord.run(script(main)).result
    for name, pattern in expected.items():
        assert re.match(pattern, said[name]) and name in said[name], (name, said[name])


def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(coord):
    old = coord.write(b"old", "saved/table")
    main = """
      local said = { attempt(p.save, p, "nowhere/table"), attempt(p.save, p, "saved") }
      p:push(range(9), filled(9, 1))
      local server = run:workers("s")[2].pid
      run:signal("s/1", "STOP")
      while not io.open("/proc/" .. server .. "/stat"):read("a"):find(") T ", 1, true) do
        coord.sleep(0.005)
      end
      said[3] = attempt(p.save, p, "saved/table", { timeout = 0.05 })
      run:signal("s/1", "CONT")
      said[4] = p:pull(range(9)):sum()
      return said"""
    said = coord.run(script(main)).result
    assert re.match("io: .*nowhere/table could not be written", said[0])
    assert re.match("invalid: .*saved is not a regular file", said[1])
    assert re.match("timeout: .*missing: s/", said[2]) and said[3] == 9
    assert old.read_bytes() == b"old" and os.listdir(old.parent) == ["table"]


def test_a_saver_that_is_killed_leaves_no_file_and_the_servers_go_on(coord, transport):
    (coord.folder / "saved").mkdir()
    saver = """w = { restart = "ignore", run = function()
      local p = coord.params("p")
      p:push(range(9), filled(9, 1))
      print("pushed") io.flush()
      while not io.open("go") do coord.sleep(0.005) end
      local saving = p:save("saved/table", { async = true })
      coord.store:wait("frozen")
      print("frozen") io.flush()
      saving:wait()
    end }"""
    main = """
      while not io.open("go") do coord.sleep(0.005) end
      repeat
        local answered = 0
        for key = 1, 9 do
          local one = coord.tensor("u64", { 1 }):fill(key)
          answered = answered + (pcall(p.pull, p, one, { timeout = 0.02 }) and 1 or 0)
        end
      until answered == 0
      coord.store:put("frozen", true)
      run:wait("w")
      return p:pull(range(9)):sum()"""
    run = coord.start(script(main, groups=saver), "--transport", transport)
    run.expect("pushed")
    known = pids(coord, run)
    with Suspended(known["s/1"]):
        coord.write("", "go")
        run.expect("frozen")
        os.kill(known["w/0"], signal.SIGKILL)
    assert run.wait(0).result == 9
    assert os.listdir(coord.folder / "saved") == []


def test_a_snapshot_has_each_push_whole_or_not_at_all(coord, transport):
    pushers = """w = { count = 2, run = function(w)
      local p, over = coord.params("p"), coord.store:wait("over", { async = true })
      p:push(range(30), filled(30, 1))
      coord.barrier("begun", { members = { "w", "main" } }):wait()
      for turn = 1, math.maxinteger do
        p:push(range(30), filled(30, 1), { async = true, priority = turn % 3 })
        p:push(range(30), filled(30, 1))
        if turn == 20 then p:save("by" .. w.rank .. ".params") end
        if turn > 20 and over:ready() then break end
      end
    end }"""
    main = """
      coord.barrier("begun", { members = { "w", "main" } }):wait()
      for i = 1, 20 do p:save(i .. ".params") end
      coord.store:put("over", true)
      run:wait("w")"""
    coord.run(script(main, 3, groups=pushers), "--transport", transport)
    sums = [set(decode(path.read_bytes()).values()) for path in coord.folder.glob("*.params")]
    assert [len(each) for each in sums] == [1] * 22
    assert len(set.union(*sums)) > 1


def test_a_restarted_server_loads_its_own_part_and_the_others_keep_theirs(coord, transport):
    groups = """s = { count = 2, daemon = true, restart = "worker", run = function(w)
      local p = coord.params("p", { servers = "s" })
      if w.attempt > 0 then
        assert(attempt(p.load, p, "cut"):find("truncated"))
        coord.store:put("loaded", p:load("table"))
      end
      p:serve()
    end }"""
    main = """main = function(run)
      local p = coord.params("p")
      p:push(range(100), filled(100, 1))
      p:save("table")
      io.open("cut", "wb"):write(io.open("table", "rb"):read("a"):sub(1, -2)):close()
      p:push(range(100), filled(100, 1))
      run:signal("s/1", "KILL")
      local loaded = coord.store:wait("loaded")
      return { loaded, p:pull(range(100)):totable(), p:save("again") }
    end,"""
    run = coord.run(HEAD + experiment(groups, main), "--transport", transport)
    loaded, values, saved = run.result
    assert 30 < loaded < 70 and saved == 100
    assert sorted(values) == [1] * loaded + [2] * (100 - loaded)


def test_a_replacement_without_its_rows_refuses_a_save_until_a_client_loads(coord, transport):
    main = """
      p:push(range(100), filled(100, 1))
      p:save("table")
      run:signal("s/1", "KILL")
      repeat until attempt(p.pull, p, range(100)):find("rows were lost")
      return { attempt(p.save, p, "table"), p:load("table"), p:pull(range(100)):sum() }"""
    source = script(main).replace("daemon = true", "daemon = true, restart = 'worker'")
    refusal, *after = coord.run(source, "--transport", transport).result
    assert re.match("peer_lost: save on params 'p': s/1: .*its rows were lost", refusal)
    assert after == [100, 100]


def test_snapshots_work_in_the_simulator(coord):
    main = """
      p:push(range(9), filled(9, 2))
      p:save("table")
      p:push(range(9), filled(9, 2))
      p:load("table")
      assert(p:pull(range(9)):sum() == 18)"""
    path = coord.write('local coord = require "coord"' + script(main))
    coord.command("sim", path, "--hosts", "3", "--faults", "delay")
    assert set(decode((coord.folder / "table").read_bytes()).values()) == {2}

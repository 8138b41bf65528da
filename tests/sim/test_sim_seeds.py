"""One seed gives one history; many give a summary. And the options that are refused."""

import re
import shlex
import signal

import pytest
from simulating import EXAMPLES, group, simulate

# All that varies between two runs of Lua decides what this does next.
UNRULY = group(
    """
    local names, objects, ties = {}, {}, {}
    for i = 1, 300 do
      names["k" .. i], objects[{}], ties[i] = i, i, { i * 7919 % 3, i }
    end
    table.sort(ties, function(a, b) return a[1] < b[1] end)
    math.randomseed()
    local box = coord.buffer("box", { slots = 6 })
    for _, source in ipairs { names, objects } do
      local taken = 0
      for _, value in pairs(source) do
        coord.metric(tostring({}) .. tostring(print), value + ties[value][2] + os.clock())
        box:put(w.rank, { a = ("a"):rep(9001), b = ("b"):rep(2000), [next(names)] = os.time() })
        pcall(box.get, box, math.random(0, 5), { timeout = 1 })
        coord.sleep(math.random() * value / 30)
        taken = taken + 1
        if taken == 10 then break end
      end
    end""",
    6,
    'restart = "worker", max_restarts = 1000',
)
FAULTS = ["--faults", "delay,kill=0.003,stall=0.01,crash@8,partition=0.01,partition@2"]
FAULTS += ["--faults", "kill@1,reset=0.2,cut=0.005,cut@0.5", "--fault-time", "40"]


def history(coord, seed):
    run = simulate(coord, UNRULY, "--hosts", 3, "--cpus", 2, *FAULTS, "--seed", seed)
    files = [(run.run_dir / name).read_bytes() for name in ("events.jsonl", "metrics.jsonl")]
    return (*files, (run.run_dir / "result.json").read_bytes())


def test_one_seed_gives_one_history(coord):
    histories = {seed: {history(coord, seed) for _ in range(3)} for seed in (1, 2, 3)}
    assert [len(each) for each in histories.values()] == [1, 1, 1]
    assert len(set.union(*histories.values())) == 3
    everything = b"".join(each.pop()[0] for each in histories.values())
    for kind in (b"kill", b"stall", b"crash", b"partition", b"reset", b"cut"):
        assert b'"kind":"%s"' % kind in everything


def test_a_history_does_not_depend_on_where_the_folders_are(coord):
    body = 'coord.store:put(w.name, w.run_dir) coord.barrier("b"):wait() coord.sleep(20)'
    fields = 'restart = "worker", max_restarts = 1000, torch = true'
    source = 'local coord = require "coord"' + group(body, 6, fields)
    histories = set()
    for name in "a", "b" * 40, "/".join(["c" * 200] * 6):
        script = coord.write(source, f"{name}/job.lua")
        run_dir = script.parent / script.parent.name
        coord.command("sim", script, "--hosts", 3, "--cpus", 2, *FAULTS, "--run-dir", run_dir)
        histories.add((run_dir / "events.jsonl").read_bytes())
    assert len(histories) == 1


MIXED = group("""
    coord.sleep(10)
    if sim.seed % 5 == 3 then error("unlucky " .. sim.seed) end
    if sim.seed % 5 == 4 then coord.store:wait("never") end""")


def test_seeds_are_summed_up_and_each_kind_of_failure_can_be_replayed(coord):
    simulate(coord, MIXED)
    (coord.folder / "it's here.lua").write_text((coord.folder / "experiment.lua").read_text())
    (coord.folder / "tmp").mkdir()
    (coord.folder / "link").symlink_to("tmp")
    env = {"TMPDIR": str(coord.folder / "link")}
    run = coord.command("sim", "it's here.lua", "--seeds", 10, "--hosts", 2, status=1, env=env)
    assert "10 seeds: 6 completed, 2 failed, 2 hung" in run.stdout and "of 10 seeds" in run.stderr
    assert re.search(r"virtual time +mean 10.0 s", run.stdout)
    assert "restarts" in run.stdout and "time spent waiting" in run.stdout
    assert not list((coord.folder / "tmp").iterdir()) and not (coord.folder / "runs").exists()
    replays = re.findall(r"^  (coord sim .*)$", run.stdout, re.MULTILINE)
    for replay, words in zip(replays, ["unlucky 3", "hangs"], strict=True):
        assert words in coord.command(*shlex.split(replay)[1:], status=1).stderr


def test_a_seed_in_a_batch_has_the_history_that_it_has_alone(coord):
    words = [UNRULY, "--hosts", 3, "--cpus", 2, *FAULTS]
    batch = simulate(coord, *words, "--seed", 7, "--seeds", 2)
    assert (batch.run_dir / "seed-8" / "events.jsonl").read_bytes() == history(coord, 8)[0]


def test_the_share_of_waiting_leaves_out_sleeps(coord):
    script = group('coord.sleep(w.rank * 10) coord.barrier("b"):wait()', 2)
    assert "50.0% of it spent waiting" in simulate(coord, script).stderr


def test_ctrl_c_ends_a_batch_with_what_it_has(coord):
    run = coord.spawn("sim", EXAMPLES / "average.lua", "--seeds", 1000000)
    run.expect("of 1000000 seeds")
    run.send(signal.SIGINT)
    assert "completed, 0 failed" in run.wait(130).stdout


@pytest.mark.parametrize(
    ("words", "accepted"),
    [
        ("--faults kill,flood", "delay, kill, stall, crash, partition"),
        ("--faults kill=2", "from 0 to 1 a second"),
        ("--faults crash=-1/h", "from 0 to 1 a second"),
        ("--faults stall=1/fortnight", "stall=2/h"),
        ("--faults delay=nan", "from 0 to 1"),
        ("--faults kill@soon", "seconds from 0"),
        ("--hosts 0", "from 1 to 4096"),
        ("--hosts 4097", "from 1 to 4096"),
        ("--hosts 2 --host 2:cpus=1", "from 0 to 1"),
        ("--hosts 3 --host 1-:cpus=1", "2-3:gpus=0"),
        ("--gpus 0,x", "names no GPU"),
        ("--seeds 1.5", "whole number"),
        ("--cpus none", "above 0"),
        ("--latency fast", "50us"),
        ("--bandwidth 0", "100Gbit"),
        ("learners=65537", "at most 65536"),
    ],
)
def test_a_wrong_option_is_refused_with_what_is_accepted(coord, words, accepted):
    run = simulate(coord, EXAMPLES / "average.lua", *words.split(), status=2)
    assert accepted in run.stderr and not run.run_dir.exists()


def test_a_plan_that_the_hosts_cannot_hold_is_refused(coord):
    run = simulate(coord, group("", 17, "gpus = 1"), "--hosts", 2, status=2)
    assert "17 GPUs" in run.stderr and "16 are available on 2 hosts" in run.stderr

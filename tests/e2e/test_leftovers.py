"""However a run ends it leaves no process and no file, and it needs little of the host."""

import os
import signal
from pathlib import Path

import pytest
from harness import ended
from mounts import small_disks

FAMILY = """
    return coord.experiment { groups = {
      shell = { count = 2, cmd = { "sh", "-c", [[
        trap '' TERM
        sleep 1000 & echo pid $!
        (setsid sleep 1000 & echo pid $!)
        echo pid $$; wait ]] } },
      lua = { run = function(w)
        os.execute("setsid sleep 1000 & echo pid $!")
        print("pid " .. w.pid)
        coord.sleep(math.huge)
      end },
    } }
"""


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.mark.parametrize("victim", ["coordinator", "agent", "guard", "coordinator and agent"])
def test_no_descendant_outlives_a_sigkill(coord, victim, transport):
    run = coord.start(FAMILY, "--transport", transport)
    pids = [int(pid) for pid in run.expect(r"pid (\d+)$", 8)]
    (agent,) = [event["pid"] for event in run.records("events.jsonl") if event["event"] == "host"]
    own = {"coordinator": run.pid, "agent": agent, "guard": parent_of(agent)}
    for name in reversed(victim.split(" and ")):
        os.kill(own[name], signal.SIGKILL)
    assert all(ended(pid, timeout=10) for pid in [*pids, *own.values()])
    if "coordinator" not in victim:
        assert "failed after" in run.wait(1).stderr
        assert "agent" in run.report["cause"]["message"]


def test_a_run_that_ends_as_its_agent_joins_loses_no_host(coord, transport):
    script = """
        local args = coord.args { seconds = 0.0 }
        return coord.experiment { main = function() coord.sleep(args.seconds) end }
    """
    for step in range(12):
        run = coord.run(script, f"seconds={step * 0.0007}", "--transport", transport)
        assert "lost" not in [event.get("state") for event in run.records("events.jsonl")]
        assert run.stderr.count("\n") == 1


def test_a_daemonised_grandchild_is_dead_when_coord_returns(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { cmd = { "sh", "-c", [[
          trap '' TERM HUP
          mkfifo away
          (setsid sh -c 'echo $$ > away; exec sleep 1000' &)
          echo pid $(cat away) ]] } } } }
    """)
    assert ended(int(run.expect(r"pid (\d+)$")[0]), timeout=0)


@pytest.mark.parametrize("count", [6, pytest.param(50, marks=pytest.mark.full)])
def test_runs_leave_shared_memory_and_the_temporary_folder_empty(coord, count):
    script = """
        local args = coord.args { stay = false }
        return coord.experiment { groups = { g = { count = 2, run = function(w)
          local slots = coord.buffer("slots", { slots = 2 })
          slots:put(w.rank, coord.tensor("f32", { 1 << 18 }))
          slots:get(1 - w.rank)
          coord.store:put("kept", 1, { durable = true })
          coord.barrier("all"):wait()
          print("pid " .. w.pid)
          coord.sleep(args.stay and math.huge or 0)
        end } } }
    """
    temporary = coord.folder / "tmp"
    temporary.mkdir()
    with small_disks(coord.folder, {"/dev/shm": "64m"}) as mounts:
        for killed in [False, True] * (count // 2):
            options = {"prefix": mounts.prefix, "env": {"TMPDIR": str(temporary)}}
            run = coord.start(script, f"stay={killed}", **options)
            pids = run.expect(r"pid (\d+)$", 2)
            if killed:
                run.send(signal.SIGKILL)
            run.wait(-signal.SIGKILL if killed else 0)
            assert all(ended(int(pid)) for pid in pids)
        assert [*mounts.outside("/dev/shm").iterdir(), *temporary.iterdir()] == []


@pytest.mark.parametrize("room, size", [(1, 32), pytest.param(64, 512, marks=pytest.mark.full)])
def test_a_message_larger_than_dev_shm_arrives(coord, transport, room, size):
    script = f"""
        return coord.experiment {{ groups = {{ g = {{ count = 2, run = function(w)
          local slot = coord.buffer("slot", {{ slots = 1 }})
          if w.rank == 0 then
            return slot:put(0, coord.tensor("u8", {{ {size} << 20 }}):fill(3))
          end
          return slot:get(0):sum()
        end }} }} }}
    """
    with small_disks(coord.folder, {"/dev/shm": f"{room}m"}) as mounts:
        run = coord.run(script, "--transport", transport, prefix=mounts.prefix)
    assert run.workers["g/1"]["result"] == 3 * size << 20


def test_with_256_descriptors_a_worker_holds_10000_received_tensors(coord):
    run = coord.run(
        """
        return coord.experiment { groups = { g = { count = 2, run = function(w)
          local queue, held, sum = coord.queue("tensors", { capacity = 64 }), {}, 0
          for i = 1, 10000 do
            if w.rank == 0 then
              queue:put(coord.tensor("i32", { 2100 }):fill(i))
            else
              held[i] = queue:get()
            end
          end
          for _, tensor in ipairs(held) do sum = sum + tensor[2100] end
          return sum
        end } } }
        """,
        prefix=["prlimit", "--nofile=256"],
    )
    assert run.workers["g/1"]["result"] == sum(range(10001))


def test_more_workers_than_descriptors_fails_and_names_the_limit(coord):
    run = coord.run(
        """
        return coord.experiment { groups = { g = { count = 40, run = function()
          coord.barrier("all"):wait()
        end } } }
        """,
        prefix=["prlimit", "--nofile=64"],
        status=1,
    )
    assert "ulimit -n" in run.report["cause"]["message"]

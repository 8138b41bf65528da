"""`hung_after` among real processes. tests/sim/test_sim_hangs.py has its rules."""

import sys

import pytest
from harness import TORCH_PYTHON, needs_torch
from stuck import Suspended, experiment, line_of


def test_a_lua_worker_that_computes_for_ever_fails_with_its_line(coord):
    run = coord.run(
        experiment("""w = { count = 2, hung_after = 1, run = function(w)
            coord.barrier("step"):wait()
            while w.rank == 1 do end
            coord.barrier("step"):wait()
          end }"""),
        status=1,
    )
    cause, place = run.report["cause"], line_of(coord, run, "while w.rank")
    assert (cause["worker"], cause["reason"]) == ("w/1", "hung")
    assert f"it was computing, at {place}" in cause["message"] and place in cause["traceback"]


STEPPING = """\
    import os, time, torch.distributed as dist
    dist.init_process_group("gloo")
    for step in range(%d):
        dist.barrier()
        print("step", step, os.getpid(), os.getppid())
        time.sleep(0.1)
    dist.destroy_process_group()
    time.sleep(%d)
"""


def stepping(coord, steps, finishing_for=0):
    coord.write(STEPPING % (steps, finishing_for), "job.py")
    words = "exec", "-n", 2, "--hung-after", 2, "--run-dir", "run", TORCH_PYTHON, "job.py"
    return coord.spawn(*words, run_dir=coord.folder / "run")


@needs_torch
def test_ranks_are_not_hung_because_their_agent_is_silent(coord):
    run = stepping(coord, 130)
    with Suspended(int(run.expect(r"step 10 \d+ (\d+)")[0])):
        coord.run(experiment("w = { run = function() coord.sleep(11) end }"))
    run.wait(0)


@needs_torch
def test_a_rank_that_is_stopped_right_after_its_first_collective_is_hung(coord):
    source = """\
        import os, signal, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        os.kill(os.getpid(), signal.SIGSTOP) if dist.get_rank() else dist.barrier()
    """
    words = "exec", "-n", 2, "--hung-after", 1, TORCH_PYTHON, coord.write(source, "job.py")
    run = coord.command(*words, status=128 + 9)
    assert "the run failed: rank/1" in run.stderr and "it was stopped by a signal" in run.stderr


@needs_torch
@pytest.mark.full
def test_ranks_that_finish_after_they_have_left_their_world_are_not_hung(coord):
    stepping(coord, 10, finishing_for=5).wait(0)


def test_the_time_for_which_the_whole_run_is_suspended_does_not_count(coord):
    run = coord.start(
        experiment("""w = { hung_after = 3, run = function(w)
            coord.progress()
            print("pid " .. w.pid)
            local done = os.clock() + 0.8
            repeat until os.clock() > done
          end }""")
    )
    with Suspended(int(run.expect(r"pid (\d+)")[0])), Suspended(run.pid):
        coord.run(experiment("w = { run = function() coord.sleep(4) end }"))
    run.wait(0)


def test_commands_that_fail_together_have_the_others_stacks_kept_once(coord):
    script = "import os, time; time.sleep(600 * (os.environ['COORD_RANK'] == '0')); exit(3)"
    coord.write(script, "job.py")
    run = coord.run(
        experiment(f'w = {{ count = 12, cmd = {{ "{sys.executable}", "job.py" }} }}'), status=1
    )
    assert (run.run_dir / "stacks.txt").read_text().count("== stacks") == 1

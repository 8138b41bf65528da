"""`hung_after` among real processes. tests/sim/test_sim_hangs.py has its rules."""

import re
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


def test_of_workers_that_share_a_process_the_one_that_has_the_turn_is_hung(coord):
    run = coord.run(
        experiment("""w = { count = 2, per_process = 2, hung_after = 1, run = function(w)
            coord.barrier("step"):wait()
            coord.sleep(w.rank == 1 and 0.1 or 0.3)
            while w.rank == 1 do end
          end }"""),
        status=1,
    )
    assert run.report["cause"]["worker"] == "w/1"


def hang(coord, source, *words, **options):
    words = "exec", "--hung-after", 3, "--run-dir", "run", *words, TORCH_PYTHON, "job.py"
    coord.write(source, "job.py")
    return coord.spawn(*words, run_dir=coord.folder / "run", **options).wait(128 + 9, timeout=120)


@needs_torch
def test_with_no_flight_recorder_the_rank_at_the_rarest_line_is_hung(coord):
    source = """\
        import time, torch.distributed as dist
        dist.init_process_group("gloo")
        for step in range(9):
            time.sleep(600 * (step == 5 and dist.get_rank() == 1))
            dist.barrier()
    """
    cause = hang(coord, source, "-n", 3, env={"TORCH_FR_BUFFER_SIZE": "0"}).report["cause"]
    assert cause["worker"] == "rank/1" and "sleeping, at job.py:4" in cause["message"]


@needs_torch
@pytest.mark.full
def test_the_stage_of_a_pipeline_that_hangs_is_named_in_one_report(coord):
    source = """\
        import time, torch, torch.distributed as dist
        from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
        dist.init_process_group("gloo")
        rank, x = dist.get_rank(), torch.ones(4, 4)
        stage = PipelineStage(torch.nn.Linear(4, 4), rank, 3, torch.device("cpu"))
        schedule = ScheduleGPipe(stage, 2, loss_fn=torch.nn.MSELoss())
        for step in range(9):
            time.sleep(600 * (step == 5 and rank == 1))
            schedule.step(*[x] * (rank == 0), target=x if rank == 2 else None)
    """
    run = hang(coord, source, "-n", 3, "--stall-after", 1)
    assert run.report["cause"]["worker"] == "rank/1"
    assert len(re.findall(r"rank/0, rank/2 have waited .* pipeline stage", run.stderr)) == 1


@needs_torch
@pytest.mark.full
def test_a_rank_that_hangs_inside_a_worker_is_named_with_its_line(coord):
    source = """\
        import time, torch, torch.distributed as dist
        def train(rank):
            dist.init_process_group("gloo", rank=rank, world_size=2)
            dist.barrier()
            time.sleep(600 * rank)
            dist.barrier()
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
    """
    cause = hang(coord, source).report["cause"]
    assert "(rank 1 is missing: it is sleeping, at job.py:5)" in cause["message"]
    assert "job.py:5" in cause["traceback"] and "resource_tracker" not in cause["traceback"]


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

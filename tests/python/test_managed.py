"""Managed workers in Python, under a Lua controller."""

import time

import coord

CHECKS = """
  local function ok(run, command, args)
    local reply = run:control("py/0", command, args)[1]
    assert(reply.ok, tostring(reply.error))
    return reply.value
  end
  local function refused(run, command, args, code, text)
    local problem = run:control("py/0", command, args)[1].error
    assert(problem.code == code and problem.message:find(text, 1, true), tostring(problem))
    return problem
  end
  local function state(run) return run:workers("py")[1].state end
"""


def main(body):
    return f"main = function(run) {CHECKS} {body} end"


def test_a_manual_worker_goes_through_its_states(py):
    def body():
        class Counter(coord.Managed):
            def configure(self, config):
                self.step, self.total = 1 / config["step"] and config["step"], 0
                return "configured"

            def reconfigure(self, args):
                self.step = args

            def poll(self):
                self.total += self.step
                coord.store.put("polled", True)
                return 32, 1

            def handlers(self):
                return {"step": lambda args, caller: [self.step, coord.self().config]}

            def exit(self, state):
                coord.store.put("exit", state)

        return Counter().run()

    controller = """
      assert(ok(run, "ping") == "pong" and state(run) == "ready")
      refused(run, "start", nil, "invalid", "it has not been configured")
      local problem = refused(run, "configure", { step = 0 }, "remote", "ZeroDivisionError")
      assert(problem.traceback:find("in configure"))
      assert(ok(run, "configure", { step = 2 }) == "configured")
      ok(run, "start")
      assert(state(run) == "running")
      coord.store:wait("polled")
      refused(run, "reconfigure", 3, "invalid", "it is running")
      refused(run, "dance", nil, "not_found", "no method 'dance'")
      ok(run, "pause")
      assert(state(run) == "paused")
      ok(run, "reconfigure", 3)
      local step = ok(run, "step")
      ok(run, "exit")
      return { step, coord.store:get("exit") }
    """
    run = py.run(body, fields="manual = true", rest=main(controller))
    worker = run.workers["py/0"]
    assert run.result == [[3, {"step": 2}], "completed"]
    assert worker["state"] == worker["result"] == "completed"
    assert worker["stats"]["samples"] == 32 * worker["stats"]["batches"] > 0


def test_interrupt_and_a_stop_end_a_poll_that_waits_and_run_the_exit_hook(py):
    def body():
        class Stuck(coord.Managed):
            def poll(self):
                coord.counters("polling", size=1).add(0)
                coord.store.wait("never")

            def exit(self, state):
                coord.store.put(coord.self().name, state)

        Stuck().run()

    controller = """
      coord.counters("polling"):wait_min(2)
      assert(ok(run, "ping") == "pong")
      ok(run, "interrupt")
      run:stop("py/1")
      return coord.store:list("py")
    """
    run = py.run(body, count=2, fields="managed = true", rest=main(controller))
    assert run.result == {"py/0": "interrupted", "py/1": "interrupted"}
    assert [each["state"] for each in run.workers.values()] == ["interrupted"] * 2


def test_a_spare_waits_in_its_first_call_and_then_has_the_workers_variables(py):
    def body():
        import os

        started_as = os.environ["COORD_NAME"]

        class Told(coord.Managed):
            def configure(self, config):
                told = [started_as, os.environ["COORD_NAME"], os.environ["COORD_RANK"], config]
                coord.store.put(f"{coord.self().name}/{coord.self().attempt}", told)

        Told().run()

    controller = """
      coord.store:wait("py/1/0")
      while not (run:spares("py")[1] or {}).ready do coord.sleep(0.005) end
      run:signal("py/1", "KILL")
      return coord.store:wait("py/1/1")
    """
    fields = """managed = true, daemon = true, spares = 1, restart = "worker",
      config = function(w) return w.rank end"""
    run = py.run(body, count=2, fields=fields, rest=main(controller))
    assert run.result == ["py/spare0", "py/1", "1", 1]


def test_a_worker_can_restart_drain_and_remove_others(py):
    def body():
        run, host = coord.run, coord.self().host
        run.start("g", cmd=["sleep", "600"], count=2, priority=1, gang=True)
        run.wait("g", ready=True)
        assert run.restart("g/0", reason="slow") == ["g/0", "g/1"]
        assert [worker.attempt for worker in run.wait("g", ready=True)] == [1, 1]
        assert run.spares("g") == []
        run.policy("g", priority=2)
        run.remove("g")
        if coord.self().attempt == 0:
            coord.stopping()  # only a worker that has asked gets notice
            run.drain(host, wait=False)
            while not coord.stopping():
                coord.sleep(0.005)
            assert run.hosts()[0].drained
            run.undrain(host)
        return run.hosts()[0].running

    worker = py.run(body).workers["py/0"]
    assert (worker["attempt"], worker["result"]) == (1, ["py/0"])


def test_a_raising_poll_ends_in_error_after_the_exit_hook(py):
    def body():
        class Broken(coord.Managed):
            def poll(self):
                raise OSError("no simulator")

            def exit(self, state):
                print("exit with", state)

        Broken().run()

    run = py.run(body, fields="managed = true", status=1)
    assert run.report["cause"]["message"] == "OSError: no simulator"
    assert "exit with error" in run.stdout


def test_a_worker_finishes_when_the_keys_that_it_watches_are_gone(py):
    def body():
        class Follower(coord.Managed):
            def configure(self, config):
                self.finish_when_gone("trainer")

            def poll(self):
                time.sleep(0.001)
                return 1

        return Follower().run()

    controller = """
      run:wait("py", { ready = true })
      coord.store:put("trainer/0", true)
      assert(ok(run, "ping") and state(run) == "running")
      coord.store:delete("trainer/0")
    """
    assert py.results(body, fields="managed = true", rest=main(controller)) == ["completed"]

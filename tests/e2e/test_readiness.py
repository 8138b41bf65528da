"""`ready` and `after`."""

import pytest

SERVER = """
    import http.server, pathlib, sys

    class Handler(http.server.BaseHTTPRequestHandler):
        asked = 0

        def do_GET(self):
            Handler.asked += self.path == "/health"
            if Handler.asked >= 3:
                pathlib.Path("up").touch()
            self.send_response(200 if Handler.asked >= 3 else 503)
            self.end_headers()

    if sys.argv[2] == "port":
        pathlib.Path("up").touch()
    http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.mark.parametrize(("kind", "extra"), [("port", ""), ("http", 'http = "/health"')])
def test_dependants_start_once_the_service_answers(coord, kind, extra):
    coord.write(SERVER, "server.py")
    run = coord.run(f"""
        return coord.experiment {{ groups = {{
          server = {{ daemon = true, ports = {{ "api" }}, ready = {{ port = "api", {extra} }},
            cmd = function(w) return {{ "python3", "server.py", w.ports.api, "{kind}" }} end }},
          client = {{ count = 2, after = {{ "server" }}, cmd = {{ "test", "-e", "up" }} }},
        }} }}
    """)
    assert [w["state"] for w in run.workers.values()] == ["completed", "completed", "interrupted"]


def test_a_chain_starts_in_order_and_waits_for_every_member_to_call_ready(coord, transport):
    script = """
        local function link(w)
          local before = coord.store:get("ready") or 0
          if w.rank == 1 then coord.store:wait(w.group .. "/0") end
          coord.store:add("ready", 1)
          coord.ready()
          coord.store:put(w.name, true)
          coord.barrier("end", { members = "*" }):wait()
          return before // 2
        end
        return coord.experiment { groups = {
          c = { count = 2, ready = "call", run = link },
          b = { count = 2, ready = "call", run = link, after = { "c" } },
          a = { count = 2, run = link, after = { "b", "none" } },
          none = { count = 0, run = link },
        } }
    """
    run = coord.run(script, "--transport", transport)
    assert [w["result"] for w in run.workers.values()] == [2, 2, 1, 1, 0, 0]


def test_a_job_that_completes_releases_those_after_it(coord):
    coord.run("""
        return coord.experiment { groups = {
          prepare = { ready = "call", cmd = { "touch", "data" } },
          train = { after = "prepare", cmd = { "test", "-e", "data" } },
        } }
    """)


@pytest.mark.parametrize("restart", ["never", "ignore"])
def test_a_service_that_exits_before_it_is_ready_is_the_cause(coord, restart):
    script = f"""
        return coord.experiment {{ groups = {{
          server = {{ ports = {{ "api" }}, ready = {{ port = "api" }}, restart = "{restart}",
            cmd = {{ "sh", "-c", "echo no model here; exit 3" }} }},
          client = {{ count = 2, after = {{ "server" }}, cmd = {{ "touch", "started" }} }},
        }} }}
    """
    run = coord.run(script, status=1)
    assert (run.report["cause"]["worker"], run.report["cause"]["exit_code"]) == ("server/0", 3)
    assert "exited with status 3" in run.stderr
    assert "no model here" in run.stderr
    assert not (coord.folder / "started").exists()


def test_a_service_that_ends_well_without_ever_listening_releases_nobody(coord):
    script = """
        return coord.experiment { groups = {
          server = { ports = { "api" }, ready = { port = "api" }, cmd = { "true" } },
          client = { after = { "server" }, cmd = { "touch", "started" } },
        } }
    """
    run = coord.run(script, status=1)
    assert "server/0 ended before it was ready" in run.stderr
    assert not (coord.folder / "started").exists()


def test_dependants_wait_for_the_replacement_of_a_service(coord):
    run = coord.run("""
        return coord.experiment { groups = {
          server = { daemon = true, ready = "call", restart = "worker", run = function(w)
            assert(w.attempt == 2)
            coord.store:put("up", w.attempt)
            coord.ready()
            coord.serve()
          end },
          client = { after = { "server" }, run = function() return coord.store:get("up") end },
        } }
    """)
    assert run.workers["client/0"]["result"] == 2


def test_a_service_that_is_not_ready_in_time_fails(coord):
    script = """
        return coord.experiment { groups = { server = {
          ports = { "api" }, ready = { port = "api", timeout = 0.2 }, cmd = { "sleep", "600" } } } }
    """
    coord.run(script, status=1).expect(r"did not listen on its port 'api' \(\d+\) within 0.2 s")


def test_stopping_or_removing_an_unready_service_ends_the_wait_for_it(coord):
    run = coord.run("""
        local service = { ready = "call", cmd = { "sleep", "600" } }
        return coord.experiment { groups = {
          stopped = service, a = { after = { "stopped" }, cmd = { "true" } },
          removed = service, b = { after = { "removed" }, cmd = { "true" } },
        }, main = function(run)
          local _, late = pcall(run.wait, run, "stopped", { ready = true, timeout = 0.05 })
          run:stop("stopped")
          run:scale("removed", 0)
          return { late.missing, run:wait("a")[1].state, run:wait("b")[1].state }
        end }
    """)
    assert run.result == [["stopped/0"], "interrupted", "completed"]


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ("alpha", "alpha -> beta -> alpha"),
        ("beta", "beta -> beta"),
        ("alpah", "did you mean 'alpha'?"),
    ],
)
def test_a_wrong_order_is_refused_before_anything_starts(coord, after, words):
    script = f"""
        return coord.experiment {{ groups = {{
          alpha = {{ after = {{ "beta" }}, cmd = {{ "true" }} }},
          beta = {{ after = {{ "{after}" }}, cmd = {{ "true" }} }},
        }} }}
    """
    run = coord.run(script, status=2)
    assert words in run.stderr
    assert not run.run_dir.exists()

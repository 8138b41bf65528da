"""`coord web` and `coord report`, without a browser."""

import json
import re
import shutil
import signal
import socket
import struct
from pathlib import Path

import pytest
from harness import PATIENCE, Coord, until
from hosts import listening
from web import HELD, Web, held, needs_promtool, tell

ROUTES = [
    "/?",
    "/metrics?",
    "/api/state?",
    "/api/plot?key=metric+loss&",
    "/api/log?worker=main&",
    "/api/topology?group=learner&",
]


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    coord = Coord(tmp_path_factory.mktemp("ended"))
    run = held(coord)
    tell(coord, run, "go", "on")
    yield run.wait(0).run_dir
    coord.close()


@pytest.fixture
def copy(ended, tmp_path):
    return shutil.copytree(ended, tmp_path / "copy")


@pytest.fixture
def web(coord, ended):
    return Web(coord, "--run-dir", ended)


def worker_running(body, count=1):
    return f"""
        return coord.experiment {{ groups = {{ w = {{ count = {count}, run = function(w)
          {body}
        end }} }} }}
    """


def saved_in(html):
    saved = json.loads(re.search(r'<script id="saved"[^>]*>(.*?)</script>', html)[1])
    return {route: dict(saved[route]) for route in ("state", "plot", "log", "topology")}


def test_every_route_wants_the_token(coord, web, ended):
    other = Web(coord, "--run-dir", ended).token
    assert other != web.token and len(other) >= 32
    for route in [*ROUTES, "/nowhere?"]:
        for wrong in ("", other, web.token[:-1], web.token + "0"):
            assert web.request(f"{route}token={wrong}")[0] == 401
            assert web.request(route, Authorization=f"Bearer {wrong}")[0] == 401
        status, body = web.request(route)
        assert status == 401 and web.token not in body and "train" not in body
    for route in ROUTES:
        assert web.request(f"{route}token={web.token}")[0] == 200
        assert web.request(route, Authorization=f"Bearer {web.token}")[0] == 200


def test_every_route_checks_the_host(web):
    for target in (f"{route}token={web.token}" for route in ROUTES):
        for host in (
            "",
            "other.test",
            f"other.test:{web.port}",
            "127.0.0.1.test",
            "localhost.test",
        ):
            assert web.request(target, Host=host)[0] == 403
        for host in (f"localhost:{web.port}", "127.0.0.1:9", "[::1]:9"):
            assert web.request(target, Host=host)[0] == 200


def test_it_listens_on_loopback_alone_and_only_reads(web, ended):
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    bound = [s[1] for s in sockets if s[3] == "0A" and s[1].endswith(f":{web.port:04X}")]
    assert f"0100007F:{web.port:04X}" in bound and f"00000000:{web.port:04X}" not in bound
    before = {path: path.stat().st_mtime_ns for path in ended.rglob("*")}
    for target in (f"{route}token={web.token}" for route in ROUTES):
        assert [web.request(target, how)[0] for how in ("POST", "PUT", "DELETE")] == [405] * 3
        assert web.request(target, "HEAD") == (200, "")
    assert {path: path.stat().st_mtime_ns for path in ended.rglob("*")} == before


def test_a_wrong_request_is_told_why(coord, copy):
    (copy / "outside.log").write_text("not a worker's\n")
    web = Web(coord, "--run-dir", copy)
    assert web.api("log", worker="../outside")["text"] == ""
    assert "no such page" in web.get("/result.json", 404)
    assert "needs 'worker'" in web.get("/api/log", 400)
    assert "'from' must be a whole" in web.get("/api/log", 400, worker="main", **{"from": -1})
    assert "'to' must be a number" in web.get("/api/plot", 400, key="metric loss", to="1e999")
    assert "step or time" in web.get("/api/plot", 400, key="metric loss", axis="up")
    assert "no plot 'x'" in web.get("/api/plot", 404, key="x")
    assert "no group 'x'" in web.get("/api/topology", 404, group="x")
    assert not web.api("plot", key="metric loss", to=1, **{"from": 5})["rows"]


def test_clients_that_stall_or_vanish_hold_nobody_up(web):
    def connect(text):
        made = socket.create_connection(("127.0.0.1", web.port), PATIENCE)
        made.sendall(text.encode())
        return made

    whole = f"GET /?token={web.token} HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with connect("GET / HT"), connect(whole * 20), connect("nonsense\r\n\r\n") as confused:
        for _ in range(10):
            with connect(whole) as gone:
                gone.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        assert b" 400 " in confused.recv(100)
        assert web.api("state")["status"] == "completed"
        web.process.send(signal.SIGINT)
        web.process.wait(130)


def test_wrong_calls_exit_with_2(coord, web, ended, tmp_path):
    for words, said in [
        (["web", "--run-dir", ended, "--port", web.port], "already in use"),
        (["web", "--port", "70000"], "0 to 65535"),
        (["web", "--run-dir", tmp_path], "not a run directory"),
        (["report", "--run-dir", tmp_path], "not a run directory"),
        (["report"], "give its --run-dir"),
    ]:
        assert said in coord.command(*words, status=2, env={"COORD_RUNS": str(tmp_path)}).stderr


def test_json_gives_the_link_and_its_parts(coord, ended):
    about = json.loads(coord.spawn("web", "--json", "--run-dir", ended).expect(r"^(\{.*)\n")[0])
    assert about["url"] == f"http://127.0.0.1:{about['port']}/?token={about['token']}"


def test_it_follows_a_run_to_its_end_and_then_the_next_in_that_directory(coord):
    run = held(coord)
    web = Web(coord, "--run-dir", run.run_dir)
    state = web.api("state")
    assert (state["status"], state["queues"][0]["size"]) == ("running", 4)
    assert "stuck" not in state["graph"]
    until(lambda: all(worker.get("memory") for worker in web.api("state")["workers"]))
    tell(coord, run, "go", "fail")
    run.wait(1)
    state = until(lambda: (state := web.api("state"))["status"] == "failed" and state)
    assert state["cause"]["worker"] == state["first_log"] == "learner/2"
    coord.run(worker_running('coord.metric("other", 1)'), run_dir=run.run_dir)
    state = web.api("state")
    assert (state["status"], [plot["title"] for plot in state["plots"]]) == ("completed", ["other"])


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("ending", ["failed", "interrupted", "killed"])
def test_every_request_is_answered_while_a_run_ends(coord, ending, joined):
    run = held(coord, "--listen", "127.0.0.1:0", "--token-file", "token")
    joining = "--join", listening(run), "--token-file", "token"
    web = Web(coord, *(joining if joined else ("--run-dir", run.run_dir)))
    if ending == "failed":
        coord.spawn("call", "learner/2", "go", '"fail"', "--run-dir", run.run_dir)
    else:
        run.send(signal.SIGTERM if ending == "interrupted" else signal.SIGKILL)

    def status():
        web.api("log", worker="learner/2")
        return web.api("state")["status"]

    until(lambda: status() == ("ended" if joined and ending == "killed" else ending))
    if ending == "failed":
        state = web.api("state")
        assert state["cause"]["worker"] == "learner/2" and state["workers"][2]["state"] == "error"


def test_a_suspended_run_is_shown_as_it_last_was(coord):
    run = held(coord)
    web = Web(coord, "--run-dir", run.run_dir)
    run.send(signal.SIGSTOP)
    assert len(until(lambda: "stale" in (state := web.api("state")) and state)["workers"]) == 4
    run.send(signal.SIGCONT)
    until(lambda: "stale" not in web.api("state"))


def test_join_needs_no_directory_and_keeps_what_it_saw(coord, tmp_path):
    run = held(coord, "--listen", "127.0.0.1:0", "--token-file", "token")
    joining = "--join", listening(run), "--token-file", "token"
    web = Web(coord, *joining)
    until(lambda: sum(plot["values"] for plot in web.api("state")["plots"]) == 40)
    log = until(lambda: "holding" in (log := web.api("log", worker="learner/2"))["text"] and log)
    coord.command("report", *joining)
    assert saved_in((tmp_path / "report.html").read_text())["log"]["learner/2"] == log
    tell(coord, run, "go", "on")
    run.wait(0)
    state = web.api("state")
    assert state["status"] == "completed" and not state["live"]
    assert json.loads(state["result"]) == run.result
    assert len(web.api("plot", key="metric loss")["rows"]) == 10
    assert web.api("log", worker="learner/2", **{"from": log["to"]})["from"] == log["to"]


def test_a_directory_that_was_cut_off_anywhere_opens_with_what_it_has(coord, copy):
    whole = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
    for share in (0, 0.13, 0.5, 0.77, 0.99):
        for path, content in whole.items():
            path.write_bytes(content[: int(len(content) * share)])
        web = Web(coord, "--run-dir", copy)
        state = web.api("state")
        lines = (copy / "metrics.jsonl").read_text().count("\n")
        assert sum(plot["values"] for plot in state["plots"]) == lines
        assert state["status"] == "killed" and (share < 0.5 or len(state["workers"]) == 4)
        log = web.api("log", worker="learner/0")["text"]
        assert log == (copy / "logs/learner.0.log").read_text()
        assert 'status="killed"' in web.get("/metrics")
        report = coord.command("report", "--run-dir", copy, "-o", "-").stdout
        assert saved_in(report)["state"][""]["workers"] == state["workers"]


def test_a_copy_that_got_no_further_than_the_events_opens(coord, ended, tmp_path):
    shutil.copy(ended / "events.jsonl", tmp_path)
    state = Web(coord, "--run-dir", tmp_path).api("state")
    assert (state["name"], state["status"], len(state["workers"])) == ("train", "completed", 4)


def test_a_resumed_run_takes_the_place_of_the_one_that_was_watched(coord):
    run = held(coord)
    web = Web(coord, "--run-dir", run.run_dir)
    tell(coord, run, "go", "fail")
    run.wait(1)
    coord.start(HELD, "learners=3", "--resume", run_dir=run.run_dir).expect("holding")
    state = web.api("state")
    assert (state["status"], len(state["workers"])) == ("running", 3)


def test_a_large_backlog_of_metrics_is_read_to_its_end(coord, copy):
    lines = (copy / "metrics.jsonl").read_bytes()
    (copy / "metrics.jsonl").write_bytes(lines * 5000)
    web = Web(coord, "--run-dir", copy)
    state = until(lambda: (state := web.api("state"))["loading"] == 1 and state)
    assert state["plots"][0]["values"] == 200_000


def test_a_directory_that_went_through_windows_reads_the_same(coord, web, copy):
    for path in copy.glob("*.json*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    other = Web(coord, "--run-dir", copy)
    unlike = {"run_dir": None, "every": None}
    assert other.api("state") | unlike == web.api("state") | unlike
    assert other.api("plot", key="metric loss") == web.api("plot", key="metric loss")


def test_a_newer_directory_is_refused(coord, copy):
    with open(copy / "metrics.jsonl", "a") as metrics:
        metrics.write('{"format":2}\n')
    for command in ("web", "report"):
        assert "newer release" in coord.command(command, "--run-dir", copy, status=2).stderr


def test_a_few_workers_have_a_line_each_and_a_zoom_has_its_range(web):
    plot = web.api("plot", key="metric loss")
    assert plot["lines"] == [f"learner/{rank}" for rank in range(4)]
    assert plot["rows"][3] == [4, 0.25, 1.25, 2.25, 3.25] and len(plot["rows"]) == 10
    zoomed = web.api("plot", key="metric loss", workers="learner/1, */3", to=5, **{"from": 4})
    assert zoomed["rows"] == [[4, 1.25, 3.25], [5, 1.2, 3.2]]
    times = [row[0] for row in web.api("plot", key="metric loss", axis="time")["rows"]]
    assert times == sorted(times) and 0 < times[-1] < PATIENCE


def test_many_points_keep_their_mean_and_their_spikes(coord):
    body = """for step = 1, 1000 do coord.metric("x", step == 777 and w.rank or 0, step) end
              coord.metric("x", 0 / 0, 1001) coord.metric("unstepped", 1)"""
    web = Web(coord, "--run-dir", coord.run(worker_running(body, 10)).run_dir)
    assert [plot["not_finite"] for plot in web.api("state")["plots"]] == [0, 10]
    plot = web.api("plot", key="metric x")
    assert plot["lines"] == ["w: mean and range of 10"] and len(plot["rows"]) == 400
    ((start, spike),) = [row for row in plot["rows"] if row[1] != 0]
    steps = min(row[0] for row in plot["rows"] if row[0] > start) - start
    assert spike == [0, pytest.approx(4.5 / steps), 9] and start <= 777 < start + steps
    assert web.api("plot", key="metric unstepped")["axis"] == "time"


def test_a_long_log_is_read_backwards_in_pieces_that_join_up(coord, copy):
    text = "".join(f"line {n} é\n" for n in range(20000)) + "é" * 100001 + "\nlast\n"
    (copy / "logs/main.log").write_text(text)
    web = Web(coord, "--run-dir", copy)
    pieces = [web.api("log", worker="main")]
    while pieces[0]["from"] > 0:
        pieces.insert(0, web.api("log", worker="main", before=pieces[0]["from"]))
    assert "".join(piece["text"] for piece in pieces) == text and len(pieces) > 5


@needs_promtool
def test_promtool_accepts_a_live_runs_metrics(coord):
    web = Web(coord, "--run-dir", held(coord).run_dir)
    for awaited in ('worker_wait_seconds{worker="learner/0"}', "worker_memory_bytes"):
        until(lambda name=awaited: name in web.get("/metrics"))
    until(lambda: len(re.findall(r"^coord_metric_step.* 10$", web.get("/metrics"), re.M)) == 4)
    text = web.checked_metrics()
    for line in [
        'coord_run_info{run="train",status="running"} 1\n',
        'coord_group_workers{group="learner",state="running"} 4\n',
        'coord_queue_items{queue="batches"} 4\n',
        'coord_metric{name="loss",worker="learner/3"} 3.1\n',
    ]:
        assert line in text


@needs_promtool
def test_promtool_accepts_any_name_and_value(coord):
    body = r"""coord.metric('a"b\\c\nd{e="f"} 1', 0 / 0) coord.metric("\xff", -math.huge)
               coord.metric("third", 1 / 3)
               coord.queue("\xfe", { capacity = 1 }):put(1)
               print("reported") coord.sleep(1e3)"""
    run = coord.start(worker_running(body))
    run.expect("reported")
    web = Web(coord, "--run-dir", run.run_dir)
    until(lambda: "third" in web.get("/metrics"))
    text = web.checked_metrics()
    assert re.findall(r'^coord_metric\{name="(.*)",worker="w/0"\} (.*)', text, re.MULTILINE) == [
        (r"\\xff", "-Inf"),
        (r"a\"b\\c\nd{e=\"f\"} 1", "NaN"),
        ("third", "0.33333333333333331"),
    ]
    assert r'coord_queue_items{queue="\\xfe"} 1' in text


def test_a_report_goes_where_it_is_told_and_carries_the_licence(coord, copy, tmp_path):
    assert coord.command("report", "--run-dir", copy).stdout == f"{copy}/report.html\n"
    said = coord.command("report", "--run-dir", copy, "-o", "a.html", "--json").stdout
    assert json.loads(said) == {"format": 1, "path": "a.html", "status": "completed"}
    html = (tmp_path / "a.html").read_text()
    assert "Dan Vanderkam" in html and "Permission is hereby granted" in html
    assert saved_in(html)["log"]["learner/1"]["text"] == "rank 1 is here\n"
    failed = coord.command("report", "--run-dir", copy, "-o", "no/a.html", status=1)
    assert "cannot be written" in failed.stderr and "--output" in failed.stderr


def test_a_report_of_huge_logs_stays_small_and_keeps_their_ends(coord, copy):
    for rank in range(100):
        (copy / f"logs/learner.{rank}.log").write_text("chatter\n" * 20000 + f"end of {rank}\n")
    coord.command("report", "--run-dir", copy)
    html = (copy / "report.html").read_text()
    assert len(html) < 6 << 20 and saved_in(html)["log"]["learner/99"]["text"].endswith("of 99\n")

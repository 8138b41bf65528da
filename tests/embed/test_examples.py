"""The hosts of examples/embed, as this build makes them."""

import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, ROOT, Process, ended, program, until

EXAMPLES = ROOT / "examples" / "embed"


@pytest.fixture
def host(coord):
    def start(name, *words):
        command = [program(f"example_{name}"), EXAMPLES / f"{name}.lua", *words]
        coord.started.append(Process(command, coord.folder / "run", cwd=coord.folder))
        return coord.started[-1]

    return start


def fetch(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=PATIENCE) as response:
        return response.read().decode().strip()


def test_the_smallest_host_answers_its_workers(host):
    lines = host("smallest").wait(0).stdout.splitlines()
    assert sorted(lines) == [f"[asker/{n}] {n} squared is {n * n}" for n in range(3)]


def test_the_simulators_threads_compute_what_one_loop_does(host):
    heat = [100.0] + [0.0] * 63
    for _ in range(150):
        heat = [h + 0.25 * (heat[i - 1] - 2 * h + heat[(i + 1) % 64]) for i, h in enumerate(heat)]
    assert f"has {max(heat):.4f} of 100" in host("simulator", "steps=150").wait(0).stdout


def test_the_simulator_stops_in_order_on_a_signal(host, coord):
    simulator = host("simulator", "steps=1000000000")
    events = "runs/*/events.jsonl"
    until(lambda: any(p.read_text().count('"running"') == 4 for p in coord.folder.glob(events)))
    simulator.send(signal.SIGTERM)
    assert "simulator interrupted" in simulator.wait(1).stderr


def test_the_servers_policy_is_replaced_while_it_answers(host, coord):
    server = host("server", "run")
    [url] = server.expect(r"listening on (\S+)\n")
    assert [fetch(f"{url}/queue") for _ in range(4)] == [
        f"backend/{rank} counts 4 vowels" for rank in (0, 1, 2, 0)
    ]
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(fetch, [f"{url}/" + "a" * n for n in range(60)])
        coord.command("load", EXAMPLES / "sticky.lua", "--run-dir", "run")
        assert [int(answer.split()[2]) for answer in answers] == list(range(60))
    assert len({fetch(f"{url}/queue") for _ in range(4)}) == 1
    assert len({fetch(f"{url}/{letter}") for letter in "bcd"}) == 3

    server.send(signal.SIGINT)
    assert server.wait(0).report["status"] == "completed"
    assert (server.stdout, server.stderr) == (f"listening on {url}\n", "")


def test_a_host_that_is_killed_leaves_no_worker(host):
    server = host("server", "run")
    [url] = server.expect(r"listening on (\S+)\n")
    for _ in range(3):
        fetch(url)
    pids = {event["pid"] for event in server.records("events.jsonl") if "pid" in event}
    assert len(pids) == 4
    server.send(signal.SIGKILL)
    assert all(ended(pid) for pid in pids)

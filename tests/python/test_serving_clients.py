"""A live service, as its clients and its operator use it."""

import csv
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from coord import connect
from harness import PATIENCE, ROOT, until

SERVING = ROOT / "examples" / "serving"
CLIENTS = 4


def test_policies_are_swapped_and_a_node_is_killed_under_load_and_no_query_is_lost(coord):
    run = coord.start(SERVING / "serve.lua", "queries=0", "nodes=2", f"targets={PATIENCE}")
    run.expect("serving: call 'query'")
    answers, enough = [], threading.Event()

    def ask(client, first):
        for number in range(first, 100_000, CLIENTS):
            x = np.full((8, 16), number, np.float32)
            request = {"model": ["bert", "resnet50"][first % 2], "input": x}
            answer = client.call("balancer/0", "query", request, timeout=2 * PATIENCE)
            assert answer["outcome"] == "on_time", answer
            assert np.array_equal(answer["output"], x)
            answers.append(answer)
            if enough.is_set():
                break

    def await_answer(key, value):
        seen = len(answers)
        until(lambda: any(each[key] == value for each in answers[seen:]), f"{key} {value}")

    def load(call, status=0):
        patch = coord.write(f"return function(run) {call} end", "patch.lua")
        return coord.command("load", patch, "--run-dir", run.run_dir, status=status)

    with connect(run_dir=run.run_dir) as client, ThreadPoolExecutor(CLIENTS) as pool:
        asking = [pool.submit(ask, client, first) for first in range(CLIENTS)]
        try:
            await_answer("policy", "abacus")
            coord.command("load", SERVING / "policies" / "swap.lua", "--run-dir", run.run_dir)
            await_answer("policy", "edf")
            own = (SERVING / "policies" / "cautious.lua").read_text().replace("\n", "\r\n")
            coord.write(("\ufeff" + own).encode(), "mine.lua")
            load('require("serving").set_policy "mine.lua"')
            await_answer("policy", "mine.lua")
            refused = load('require("serving").set_policy { source = "return (" }', status=1)
            assert "custom:1: unexpected symbol" in refused.stderr

            pid = int(load('return run:workers("node/1")[1].pid').stdout)
            os.kill(pid, signal.SIGKILL)
            run.expect("node/1 is in use again")
            await_answer("node", "node/1")
            latest = [each for each in answers if each["node"] == "node/1"][-1]
            assert latest["policy"] == "mine.lua"
        finally:
            enough.set()
        for each in asking:
            each.result()

    run.send(signal.SIGINT)
    report = run.wait(128 + signal.SIGINT).result
    assert report["all"]["queries"] == report["all"]["on_time"] == len(answers)
    with (run.run_dir / "served.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(answers)
    assert {(row["model"], row["batch"], row["length"]) for row in rows} == {
        ("bert", "8", "16"),
        ("resnet50", "8", "0"),
    }

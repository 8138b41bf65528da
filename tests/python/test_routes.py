"""Seeded random values by every route between Python, Lua and C: each arrives as it was sent."""

import os
import sys

import coord
import pytest
from harness import program
from random_values import draw, same_but_for_order

SEEDS = range(int(os.environ.get("COORD_SEEDS", 400 if os.environ.get("COORD_FULL") else 40)))

RELAY = """
    relay = { daemon = true, run = function()
      local inbox = coord.queue("in", { capacity = 1 })
      local outbox = coord.queue("out", { capacity = 1 })
      local slots = coord.buffer("slots", { slots = 2 })
      coord.stage(inbox, function(item) return item end, outbox)
      coord.handle("echo", function(args) return args end)
      coord.handle("onward", function(args) return coord.call("c/0", "echo", args) end)
      coord.handle("store", function() coord.store:put("copy", coord.store:get("value")) end)
      coord.handle("buffer", function() slots:put(1, (slots:get(0))) end)
      coord.handle("all", function(args) return coord.call_all("c", "echo", args)[1].value end)
      coord.serve()
    end },
"""


def test_a_value_in_a_list_passes_through_lua_and_c_unchanged(py, transport):
    def body():
        from random_values import draw, same_but_for_order

        inbox, outbox, slots = coord.queue("in"), coord.queue("out"), coord.buffer("slots")
        routes = {
            "echo": lambda value: coord.call("relay/0", "echo", value),
            "onward": lambda value: coord.call("relay/0", "onward", value),
            "call_all": lambda value: coord.call("relay/0", "all", value),
            "stage": lambda value: inbox.put(value) or outbox.get(),
            "store": lambda value: (
                coord.store.put("value", value)
                or coord.call("relay/0", "store")
                or coord.store.get("copy")
            ),
            "buffer": lambda value: (
                slots.put(0, value) and (coord.call("relay/0", "buffer") or slots.get(1)[0])
            ),
        }
        for seed in range(coord.self().config):
            for name, route in routes.items():
                sent = [draw(seed)]
                assert same_but_for_order(route(sent), sent), (seed, name, sent)
        return "all"

    groups = RELAY + f'c = {{ daemon = true, cmd = {{ "{program("echo")}" }} }}'
    fields = f"config = {len(SEEDS)}"
    assert py.results(body, "--transport", transport, groups=groups, fields=fields) == ["all"]


def test_the_runs_own_routes_keep_a_value_and_the_order_of_its_keys(py):
    def body():
        from random_values import draw, spelled

        class Mirror(coord.Managed):
            def reconfigure(self, args):
                self.last = args
                return args

            def handlers(self):
                return {"config": lambda args, caller: coord.self().config}

            def exit(self, state):
                return self.last

        if coord.self().group != "py":
            Mirror().run()
            sys.exit()
        cmd, run = [sys.executable, sys.argv[0]], coord.run
        for batch in range(0, coord.self().config, 20):
            for seed in range(batch, batch + 20):
                value, group = draw(seed), f"m{seed - seed % 10}"
                if seed % 10 == 0:
                    run.start(group, cmd=cmd, manual=True, config=value)
                    assert spelled(coord.call(group, "config")) == spelled(value), seed
                (each,) = run.control(group, "reconfigure", 0, each={f"{group}/0": value})
                (reply,) = run.control(group, "reconfigure", value)
                assert spelled(reply.value) == spelled(each.value) == spelled(value), seed
                if seed % 10 == 9:
                    run.control(group, "exit")
                    assert spelled(run.wait(group)[0].result) == spelled(value), seed
        for number, value in enumerate([b"text", {"b": None, "a": {2: b"x", 1: 1.0}}]):
            run.start(f"last{number}", cmd=cmd, manual=True, config=value)
            assert spelled(coord.call(f"last{number}", "config")) == spelled(value)
            assert run.control(f"last{number}", "reconfigure", value)[0].value == value
            each = {f"last{number}/0": None}
            assert run.control(f"last{number}", "reconfigure", 0, each=each)[0].value is None
            run.control(f"last{number}", "reconfigure", value)
            run.control(f"last{number}", "exit")
            assert spelled(run.wait(f"last{number}")[0].result) == spelled(value)
        return "all"

    assert py.results(body, fields=f"config = {len(SEEDS)}") == ["all"]


@pytest.mark.parametrize(
    ("sent", "change", "expected"),
    [
        ({"a": None, "b": b"x"}, "t.a, t.b = 1, 'y'", {"a": 1, "b": "y"}),
        ({"a": None, "b": b"x", "c": 1}, "t.b, t.c, t.d = nil, nil, 2", {"a": None, "d": 2}),
        ([None, 2, None], "t[1], t[4] = 1, 4", [1, 2, None, 4]),
        ([b"x", b"y"], "table.remove(t)", [b"x"]),
        ([None, b"y"], "t.name = 1", {1: None, 2: b"y", "name": 1}),
        ({1: "a", 2: "b"}, "t[3] = 'c'", {1: "a", 2: "b", 3: "c"}),
        ({2.0: 1, b"k": 2}, "t[2], t.k = t[2] + 1, t.k + 1", {2.0: 2, b"k": 3}),
    ],
)
def test_what_lua_changes_in_a_received_table_is_what_is_sent_on(
    client, name, sent, change, expected
):
    client.store.put(name, sent)
    source = f"""return function()
      local store = require("coord").store
      local t = store:get([==[{name}]==])
      {change}
      store:put([==[{name}]==], t)
    end"""
    client.run.load("change.lua", source)
    assert same_but_for_order(client.store.get(name), expected)


def test_a_key_that_lua_cannot_hold_is_kept_in_a_result(py):
    def body():
        return {float("nan"): 1, "k": 2, b"k": 3, "none": None, "list": [None, 1, None]}

    (result,) = py.results(body)
    assert (result.pop("none"), result.pop("list")) == (None, [None, 1, None])
    assert sorted(result.values()) == [1, 2, 3]


def test_the_values_cover_what_lua_has_no_word_for():
    text = repr([draw(seed) for seed in SEEDS])
    assert all(part in text for part in ["None", "b'", "nan:", "[]", "{}", "{1: ", "array("])
    assert not same_but_for_order([b"a", 1], ["a", 1]) and not same_but_for_order(1, 1.0)


def test_a_call_that_python_cannot_read_is_refused_and_the_next_is_answered(py):
    def body():
        coord.handle("echo", lambda args, caller: args)
        coord.serve()

    main = """main = function()
      local _, problem = pcall(coord.call, "py", "echo", { "one", [true] = "true" })
      return { problem.code, problem.message, coord.call("py", "echo", 1) }
    end"""
    code, message, answer = py.run(body, fields="daemon = true", rest=main).result
    assert (code, answer) == ("remote", 1) and "two keys" in message


def test_a_result_that_nests_as_deep_as_a_value_may_is_kept(py):
    def body():
        value = 1
        for _ in range(128):
            value = [value]
        if coord.self().rank == 0:
            return value
        return coord.run.wait("py/0")[0].result == coord.run.workers()[0].result == value

    deep, same = py.results(body, count=2)
    assert str(deep) == "[" * 128 + "1" + "]" * 128 and same

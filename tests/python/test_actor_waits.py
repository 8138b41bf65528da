"""Calls to actors, in `coord why`."""

import json
import threading

import coord as api
from coord.testing import Pool
from harness import until


def test_a_call_is_shown_by_its_methods_name(coord):
    @api.remote(cpus=0)
    class Slow:
        def __init__(self, key=None):
            if key:
                api.store.wait(key)

        def take(self):
            return api.store.wait("go")

        def queued(self):
            return 1

        def relay(self, other):
            return other.take()

    with Pool(cpus=1) as pool:
        inner, outer, unmade = Slow(), Slow(), Slow("go", wait=False)
        blocking = threading.Thread(target=outer.relay, args=[inner])
        blocking.start()

        def shown():
            words = "why", "--json", "--join", pool.address, "--token-file", pool.token_file
            waits = json.loads(coord.command(*words).stdout)["waits"]
            return {(wait["workers"][0][:4], wait["what"]) for wait in waits if wait["missing"]}

        expected = {
            ("Slow", "the answer to 'take'"),
            ("gues", "the answer to 'relay'"),
            ("gues", "an actor to start"),
        }
        until(lambda: shown() == expected)
        later = inner.queued(wait=False)
        until(lambda: shown() == expected | {("gues", "the answer to 'queued'")})
        api.store.put("go", True)
        blocking.join()
        assert later.wait() == unmade.wait().queued() == 1

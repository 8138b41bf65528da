"""Gossip follows `coord.run.policy` and `coord.run.scale`."""

import coord


def test_a_change_waits_for_no_member_that_is_outside_coord(py, transport):
    """Rank 0 runs ahead, and then waits outside coord until the others have caught up."""

    def body():
        import pickle
        import time
        from pathlib import Path

        me, folder = coord.self(), Path(coord.self().run_dir)
        gossip, x = coord.gossip("g", mode="push_sum", staleness=4), coord.tensor("f64", [1])
        x.fill(me.rank)
        if me.rank < 3:
            coord.barrier("open", parties=3).wait()
        if me.rank == 0:
            for _ in range(4):
                gossip.mix(x)
            (folder / "ahead").touch()
            while not (folder / "caught up").exists():
                time.sleep(0.01)
        elif me.rank == 1:
            while not (folder / "ahead").exists():
                time.sleep(0.01)
            coord.run.policy("py", topology="complete")
            coord.run.scale("py", 4)
            for _ in range(4):
                gossip.mix(x)
            (folder / "caught up").touch()
        if me.rank < 3:
            while len(me.peers(gossip.round())[0]) < 3:
                gossip.mix(x)
                time.sleep(0.001)
            first = gossip.round()
        else:
            gossip.mix(x)
            first = gossip.round() - 1
        while gossip.round() < first + 150:
            gossip.mix(x)
        assert pickle.loads(pickle.dumps(me)).rank == me.rank
        return [me.peers(0)[0], round(x.sum(), 4)]

    results = py.results(body, "--transport", transport, count=3)
    assert results == [[[1], 1.5], [[2], 1.5], [[0], 1.5], [[0, 1, 2], 1.5]]

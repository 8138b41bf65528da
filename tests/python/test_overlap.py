"""Calls that write tensors, given views of one array."""

import coord
from checks import raises


def test_random_views_give_the_right_numbers_or_are_refused(py, transport):
    def body():
        import itertools
        import random

        import numpy

        rank, team, chance = coord.self().rank, coord.team(), random.Random(17)
        buffer = coord.buffer(f"b{rank}", slots=1)
        gossip = coord.gossip("g", mode="sync")

        def exchange(views, of_rank_0):
            copies = [view.copy() for view in views]
            team.send(1 - rank, of_rank_0)
            try:
                team.recv(1 - rank, views)
            except coord.Invalid:
                team.recv(1 - rank, copies)  # the refused call has taken nothing
                raise

        def get(views, of_rank_0):
            buffer.put(0, of_rank_0)
            buffer.get(0, into=views)

        # Each call, and its result as a multiple of rank 0's numbers. Rank 1 has three times those.
        calls = [
            (lambda views, _: team.allreduce(views, "sum"), 4),
            (lambda views, _: team.allreduce(views, "mean"), 2),
            (lambda views, _: team.broadcast(views, 1), 3),
            (lambda views, _: gossip.mix(views), 2),
            (exchange, 1),
            (get, 1),
        ]
        refusals = 0
        for _, (call, factor) in itertools.product(range(60), calls):
            unit = chance.choice([1, 300, 40000])
            starts = [chance.randrange(8) for _ in range(chance.randint(2, 3))]
            spans = [(start * unit, (start + chance.randrange(3)) * unit) for start in starts]
            spans += chance.sample(spans, chance.randrange(2))
            base = numpy.arange(10 * unit, dtype="float32") % 101 + 1
            flat = base * (1 + 2 * rank)
            expected, pairs = flat.copy(), itertools.combinations(set(spans), 2)
            overlap = any(max(a[0], b[0]) < min(a[1], b[1]) for a, b in pairs)
            arguments = [flat[a:b] for a, b in spans], [base[a:b] for a, b in spans]
            if overlap:
                with raises(coord.Invalid, "overlap"):
                    call(*arguments)
                refusals += 1
            else:
                call(*arguments)
                for a, b in spans:
                    expected[a:b] = factor * base[a:b]
            assert (flat == expected).all(), (spans, factor)
        return refusals

    assert all(30 < n < 300 for n in py.results(body, "--transport", transport, count=2))


def test_a_tensor_that_comes_twice_is_not_given_two_sets_of_numbers(py):
    def body():
        import numpy

        rank, team, gossip = coord.self().rank, coord.team(), coord.gossip("g", mode="sync")
        buffer, first = coord.buffer("b", slots=1), numpy.ones(5000, "float32")
        if rank == 0:
            untied = [first, 2 * first]
            buffer.put(0, untied)
            team.send(1, untied)
            team.broadcast(untied, 0)
            gossip.mix(untied)
        else:
            for call in (
                lambda tied: buffer.get(0, into=tied),
                lambda tied: team.recv(0, tied),
                lambda tied: team.broadcast(tied, 0),
                gossip.mix,
            ):
                with raises(coord.Invalid, "comes twice"):
                    call([first, first])
        team.allreduce(numpy.ones(1))

    py.run(body, count=2)

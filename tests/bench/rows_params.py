"""Parameter tables: ps-lite's benchmark, which is one push and one pull into an empty table."""

from contenders import Row, experiment, output_of, program, reported, worst_report
from redis_server import redis_server

KEYS = 10_000_000
REDIS_SHARE = 10


def table(work, servers):
    def words():
        return experiment(
            "params", program=program("params"), work=work, servers=servers, keys=KEYS
        )()

    return reported(words)


def redis():
    """It is given a tenth of the keys, and its time is multiplied by ten."""
    with redis_server() as socket:
        words = [program("params_peers"), "redis", KEYS // REDIS_SHARE, 0, socket]
        return {"value": worst_report(output_of(words))["value"] * REDIS_SHARE}


def push_and_pull(servers):
    return Row(
        f"params-{servers}",
        f"push and pull of {KEYS:,} keys, {servers} server{'s' * (servers > 1)}",
        {
            "coord": table("time", servers),
            "Redis": redis,
            "bare table": reported(lambda: [program("params_peers"), "bare", KEYS]),
            "the same, presized": reported(lambda: [program("params_peers"), "sized", KEYS]),
        },
        {"Redis": 1 / 20, "bare table": 2},
    )


ROWS = [
    push_and_pull(1),
    push_and_pull(2),
    Row(
        "params-memory",
        "a server's private memory for each of those keys",
        {"coord": table("memory", 1)},
        bound=32,
        unit="B",
    ),
]

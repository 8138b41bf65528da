"""Makes docs/images/elastic.svg from two real runs under the same kills: an elastic team, and
torchrun restarting from a checkpoint. It needs COORD_TORCH_PYTHON."""

import itertools
import math
import time
from random import Random
from statistics import fmean

from bench import isolate
from chart import INK, MET, MISSED, RULE, line, svg, text
from contenders import ROOT
from rows_elastic import COORD, PERIOD, TORCHRUN
from training import RANKS, training

PICTURE = ROOT / "docs" / "images" / "elastic.svg"
JOBS = {"coord exec --elastic": (COORD, MET), "torchrun, from a checkpoint": (TORCHRUN, MISSED)}
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 760, 380, 64, 740, 56, 330
CALM, SLICE = 4, 0.4
SECONDS = CALM + RANKS * PERIOD


def run(launcher):
    """Gives the times of the kills, and the mean loss in each slice of time that has a step. Times
    are in seconds from the first step."""
    with training(launcher) as job:
        start = job.commits[0].time
        time.sleep(max(0, start + CALM - time.monotonic()))
        kills, _ = job.kill_each_rank(PERIOD, Random(0))
    slices = {}
    for commit in job.commits:
        slices.setdefault((commit.time - start) // SLICE, []).append(commit.loss)
    losses = {n: fmean(slices[n]) for n in sorted(slices) if 0 <= n < SECONDS / SLICE}
    return [at - start for at, _ in kills], losses


def x_of(seconds):
    return round(LEFT + seconds / SECONDS * (RIGHT - LEFT), 1)


def curve(losses, y_of, colour):
    """It is dotted where no step was made."""
    for before, after in itertools.pairwise(losses):
        ends = [(x_of((n + 0.5) * SLICE), y_of(losses[n])) for n in (before, after)]
        dots = ' stroke-dasharray="0.1 6"' if after > before + 1 else ""
        yield f'<g stroke-linecap="round"{dots}>{line(*ends[0], *ends[1], colour, 2.5)}</g>'


def picture_of(kills, runs):
    losses = [loss for each in runs.values() for loss in each.values()]
    least, most = min(losses) / 1.15, max(losses) * 1.15

    def y_of(loss):
        return round(BOTTOM - math.log(loss / least) / math.log(most / least) * (BOTTOM - TOP), 1)

    parts = [text(LEFT, 20, f"Training loss of {RANKS} ranks, with one killed every {PERIOD} s")]
    for tick in (digit / 10**power for power in range(5) for digit in (1, 2, 5)):
        if least < tick < most:
            parts.append(line(LEFT, y_of(tick), RIGHT, y_of(tick), RULE))
            parts.append(text(LEFT - 8, y_of(tick) + 4, f"{tick:g}", "end"))
    parts += [text(x_of(tick), BOTTOM + 18, str(tick), "middle") for tick in range(0, SECONDS, 5)]
    parts.append(text(x_of(SECONDS / 2), BOTTOM + 38, "seconds since the first step", "middle"))
    parts.append(line(LEFT, BOTTOM, RIGHT, BOTTOM, INK))
    for at in kills:
        parts.append(line(x_of(at), TOP - 6, x_of(at), BOTTOM, INK, 0.6))
        parts.append(text(x_of(at), TOP - 11, "SIGKILL", "middle"))
    for place, (name, (_, colour)) in enumerate(reversed(JOBS.items())):
        parts += curve(runs[name], y_of, colour)
        parts.append(text(RIGHT, TOP + 24 + 18 * place, name, "end", colour))
    parts.append(text(RIGHT, 20, "A dotted line is time with no step.", "end"))
    return svg(WIDTH, HEIGHT, parts)


def main():
    isolate()
    kills, losses = zip(*(run(launcher) for launcher, _ in JOBS.values()), strict=True)
    if any(abs(one - other) > SLICE for one, other in zip(*kills, strict=True)):
        raise SystemExit(f"The runs' kills came at different times, {kills}. Is the machine busy?")
    PICTURE.write_text(picture_of(kills[0], dict(zip(JOBS, losses, strict=True))))


if __name__ == "__main__":
    main()

"""Forwards a run's metrics to TensorBoard or to Weights & Biases, until the run ends."""

import argparse
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import coord

FORMAT = 1  # of metrics.jsonl
PAUSE = 0.5


class TensorBoard:
    def __init__(self, folder: str) -> None:
        from tensorboard.summary import Writer

        self.writer = Writer(folder)

    def add(self, series: str, value: float, step: float, when: float) -> None:
        self.writer.add_scalar(series, value, int(step), wall_time=when)

    def flush(self) -> None:
        self.writer.flush()

    def close(self) -> None:
        self.writer.close()


class WeightsAndBiases:
    """Its own step can only grow, and workers differ in theirs: so each series has an axis."""

    def __init__(self, project: str, name: str) -> None:
        import wandb

        self.run = wandb.init(project=project, name=name)
        self.known: set[str] = set()

    def add(self, series: str, value: float, step: float, when: float) -> None:
        axis = f"steps/{series}"
        if series not in self.known:
            self.known.add(series)
            self.run.define_metric(axis, hidden=True)
            self.run.define_metric(series, step_metric=axis)
        self.run.log({series: value, axis: step})

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self.run.finish()


def rounds(run_dir: Path) -> Iterator[None]:
    """Yields now and then while the run lasts, and once more when all is written."""
    try:
        with coord.connect(run_dir=run_dir) as guest:
            while True:
                yield
                time.sleep(PAUSE)
                try:
                    guest.store.get("any key")  # fails once the run has gone
                except coord.Stopped:
                    pass  # its workers may still record something
    except (coord.NotFound, coord.PeerLost, coord.Closed, coord.Io):
        yield


def points(lines: Any) -> Iterator[dict[str, Any]]:
    """Those that the file has gained. A line that is still being written is left for later."""
    while (line := lines.readline()).endswith(b"\n"):
        try:
            point = json.loads(line)
        except ValueError:
            continue  # a kill or a full disk cut it short
        if point["format"] > FORMAT:
            raise SystemExit(f"{lines.name} has format {point['format']}; this reads {FORMAT}")
        yield point
    lines.seek(-len(line), os.SEEK_CUR)


def forward(run_dir: Path, board: TensorBoard | WeightsAndBiases) -> int:
    steps: dict[str, float] = {}
    count = 0
    with open(run_dir / "metrics.jsonl", "rb") as lines:
        for _ in rounds(run_dir):
            for point in points(lines):
                series = f"{point['name']}/{point['worker'].replace('/', '.')}"
                step = point.get("step")
                steps[series] = step if isinstance(step, int | float) else steps.get(series, -1) + 1
                board.add(series, float(point["value"]), steps[series], point["time"])
                count += 1
            board.flush()
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", type=Path)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--tensorboard", metavar="FOLDER")
    where.add_argument("--wandb", metavar="PROJECT")
    args = parser.parse_args()
    if not (args.run_dir / "metrics.jsonl").exists():
        parser.error(f"{args.run_dir} is not a run directory: it has no metrics.jsonl")
    name = args.run_dir.resolve().name
    board = WeightsAndBiases(args.wandb, name) if args.wandb else TensorBoard(args.tensorboard)
    try:
        print(f"forwarded {forward(args.run_dir, board)} points")
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        board.close()


if __name__ == "__main__":
    main()

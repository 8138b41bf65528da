"""Training that goes on when a rank dies. Kill any of the processes that it names, and watch.

coord exec --elastic -n 3 --max-restarts 9 examples/elastic_training.py

The other ranks carry on at once. The dead one's replacement gets the network and Adam's state from
them, so there is no checkpoint to write or to go back to.
"""

import argparse
import os

import coord.elastic
import torch
from torch import nn

FEATURES, WIDTH = 16, 500
BATCH_SIZE, LEARNING_RATE = 32, 3e-4


def make_data(samples: int = 50_000) -> tuple[torch.Tensor, torch.Tensor]:
    """Points, and the heights of some waves at each. The seed gives every rank the same data."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(samples, FEATURES, generator=generator)
    directions = torch.randn(FEATURES, FEATURES, generator=generator) / 3
    return inputs, torch.sin(inputs @ directions)


def make_model() -> nn.Module:
    """A network of a million parameters."""
    layers: list[nn.Module] = [nn.Linear(FEATURES, WIDTH)]
    for width in (WIDTH, WIDTH, WIDTH, WIDTH, FEATURES):
        layers += [nn.GELU(), nn.Linear(WIDTH, width)]
    return nn.Sequential(*layers)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=10)
    epochs = parser.parse_args().epochs
    print(f"process {os.getpid()} has started")

    inputs, targets = make_data()
    model = make_model()
    adam = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    optimizer = coord.elastic.Optimizer(adam, model, min_size=2)

    for indices in optimizer.batches(len(inputs), batch_size=BATCH_SIZE, epochs=epochs, seed=0):
        loss = nn.functional.mse_loss(model(inputs[indices]), targets[indices])
        loss.backward()
        # If a rank dies in this step, nothing changes, and the step's samples are dealt out again.
        committed = optimizer.step()
        if committed and optimizer.team.rank == 0 and optimizer.steps % 50 == 0:
            print(f"step {optimizer.steps}: loss {loss.item():.4f}, {optimizer.team.size} ranks")

    with torch.no_grad():
        loss = nn.functional.mse_loss(model(inputs[:1000]), targets[:1000])
    print(f"final loss {loss.item():.8f}")


if __name__ == "__main__":
    main()

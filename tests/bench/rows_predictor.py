"""The predictor of an operator group's time, for two models."""

from contenders import Row, experiment, reported


def row(figure, title, bound=None):
    contenders = {"coord": reported(experiment("predictor", figure=figure))}
    return Row(f"predictor-{figure}", title, contenders, bound=bound)


ROWS = [
    row("train", "read a profile of 2,000 rows and train on it", 30),
    row("time", "predict a group's time"),
]

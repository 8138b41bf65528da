"""The chart of docs/performance.md: a bar for each ratio that has a target."""

import math
from html import escape

WIDTH, LEFT, RIGHT, TOP, STEP = 980, 500, 930, 64, 18
TICKS = [0.01, 0.03, 0.1, 0.3, 1, 3, 10]
MET, MISSED, INK, RULE = "#2b6cb0", "#c05621", "#1a202c", "#cbd5e0"


def x_of(ratio):
    """On a scale of logarithms; what lies beyond an end is drawn at it."""
    share = math.log(max(ratio, TICKS[0]) / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LEFT + min(share, 1) * (RIGHT - LEFT), 1)


def text(x, y, words, anchor="start", colour=INK):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def line(x1, y1, x2, y2, colour, width=1):
    ends = f'x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"'
    return f'<line {ends} stroke="{colour}" stroke-width="{width}"/>'


def svg(width, height, parts):
    """It has a background of its own, so it can be read on a dark page too."""
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            'font-family="sans-serif" font-size="12">',
            f'<rect width="{width}" height="{height}" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def bars_of(rows):
    """A title that begins with "the same" is given the whole of the one that it follows."""
    whole = ""
    for row in rows:
        whole = whole if row["title"].startswith("the same") else row["title"]
        title = row["title"].replace("the same", whole, 1)
        for name, figure in row["figures"].items():
            if "target" in figure:
                yield f"{title} / {name}", figure


def bar(y, label, figure):
    colour, aim = MET if figure["met"] else MISSED, x_of(figure["target"])
    yield text(LEFT - 10, y + 4, label, "end")
    yield line(x_of(1), y, x_of(figure["ratio"]), y, colour, STEP - 7)
    yield line(aim, y - 8, aim, y + 8, INK, 2)
    yield text(RIGHT + 8, y + 4, f"{figure['ratio']:.2g}", colour=colour)


def chart_of(rows):
    bars = list(bars_of(rows))
    height = TOP + STEP * len(bars)
    legend = "coord's cost divided by the other's: left is better. Black marks the target"
    parts = [text(WIDTH // 2, 20, f"{legend}, and orange misses it.", "middle")]
    for tick in TICKS:
        parts.append(text(x_of(tick), TOP - 20, f"{tick:g}", "middle"))
        parts.append(line(x_of(tick), TOP - 14, x_of(tick), height - 6, RULE))
    for place, (label, figure) in enumerate(bars):
        parts += bar(TOP + STEP * place, label, figure)
    return svg(WIDTH, height, parts)

"""Runs stylua on Lua 5.4 files: `stylua.py [--check] FILE...`.

conda-forge builds stylua for Lua 5.1 alone. So what 5.1 lacks is swapped for something it has,
and swapped back afterwards; formatting keeps the order of operators and names.
"""

import re
import subprocess
import sys
from pathlib import Path

TOKEN = re.compile(
    r"""(?P<skip>(?:--)?\[(?P<level>=*)\[.*?\](?P=level)\]|--[^\n]*
               |"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|~=|\.\.\.)
       |(?P<word>0x[0-9a-fA-F.]+p[+-]?\d+|\d[\d.]*e[+-]?\d+|\w+(?:\ <(?:close|const)>)?)
       |(?P<operator>//|<<|>>|\.\.|[&|~*+])""",
    re.VERBOSE | re.DOTALL,
)
STAND_INS = {"//": "*", "<<": "..", ">>": "..", "&": "+", "|": "+", "~": "+"}


def mask(token: str) -> str:
    if token.endswith(">") and " " in token or token.startswith("0x") and "p" in token:
        return re.sub(r"^0|\W", "_", token)
    return STAND_INS.get(token, token)


def formatted(source: str) -> str:
    originals = iter([match[0] for match in TOKEN.finditer(source) if not match["skip"]])
    masked = TOKEN.sub(lambda match: match[0] if match["skip"] else mask(match[0]), source)
    result = subprocess.run(
        ["stylua", "-"], input=masked, stdout=subprocess.PIPE, text=True, check=True
    )

    def restore(match: re.Match[str]) -> str:
        original = match[0] if match["skip"] else next(originals)
        if not match["skip"] and mask(original) != match[0]:
            raise ValueError(f"stylua turned {original!r} into {match[0]!r}")
        return original

    return TOKEN.sub(restore, result.stdout)


def main(arguments: list[str]) -> int:
    check = "--check" in arguments
    unformatted = 0
    for path in (Path(name) for name in arguments if name != "--check"):
        source = path.read_text()
        result = formatted(source)
        if result != source and check:
            print(f"{path}: not formatted; run `make format`")
            unformatted += 1
        elif result != source:
            path.write_text(result)
    return 1 if unformatted else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

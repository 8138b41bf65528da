"""Running a function of a test as the program of a group of Python workers."""

import inspect
import sys
import textwrap
from pathlib import Path

from harness import BUILD

ENV = {"PYTHONPATH": f"{BUILD / 'python'}:{Path(__file__).parent}", "OMP_NUM_THREADS": "1"}
HEADER = "import asyncio, os, signal, sys, threading, time\nimport coord\nfrom checks import *\n"


class Launcher:
    def __init__(self, command):
        self.command = command

    def write(self, body, result=True):
        """A script whose result is what `body` returns. It has only the modules in HEADER."""
        source = textwrap.dedent(inspect.getsource(body))
        modules = HEADER if "asyncio" in source else HEADER.replace("asyncio, ", "")
        call = f"{body.__name__}()"
        call = f"asyncio.run({call})" if inspect.iscoroutinefunction(body) else call
        call = f"coord.result({call})" if result else call
        ending = f'if __name__ == "__main__":\n    {call}\n'
        modules += "import asyncio\n" if inspect.iscoroutinefunction(body) else ""
        return self.command.write(modules + source + ending, "worker.py")

    def start(
        self,
        body,
        *words,
        count=1,
        fields="",
        rest="",
        groups="",
        python=None,
        env=None,
        result=True,
    ):
        """The group is `py`. `fields`, `groups` and `rest` are Lua, for it and the experiment."""
        cmd = f'{{ "{python or sys.executable}", "{self.write(body, result).name}" }}'
        script = f"""
            return coord.experiment {{
              groups = {{ py = {{ count = {count}, cmd = {cmd}, {fields} }}, {groups} }},
              {rest}
            }}
        """
        return self.command.start(script, *words, env=ENV | (env or {}))

    def run(self, body, *words, status=0, **options):
        return self.start(body, *words, **options).wait(status)

    def results(self, body, *words, **options):
        workers = self.run(body, *words, **options).workers
        return [worker["result"] for name, worker in workers.items() if name.startswith("py/")]

    def line_of(self, text):
        """Where the worker's script has that text, as `coord why` words it."""
        lines = (self.command.folder / "worker.py").read_text().splitlines()
        return f"worker.py:{next(i for i, line in enumerate(lines, 1) if text in line)}"

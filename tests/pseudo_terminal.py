"""A terminal for a command, at which a test reads and types."""

import os
import pty
import select

from harness import PATIENCE


class Terminal:
    def __init__(self):
        self.master, self.slave = pty.openpty()
        self.text, self.seen = "", 0

    def as_stderr(self):
        return {"stderr": self.slave, "env": {"TERM": "xterm"}}

    def options(self):
        """Those that make it a command's controlling terminal."""
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)
        return streams | {"prefix": ["setsid", "--ctty"], "env": {"TERM": "xterm"}}

    def expect(self, text):
        """Waits for the text, after whatever was last expected."""
        while text not in self.text[self.seen :]:
            assert select.select([self.master], [], [], PATIENCE)[0], (text, self.text)
            self.text += os.read(self.master, 1 << 16).decode()
        self.seen = self.text.index(text, self.seen) + len(text)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def answer(self, keys, prompt="(Pdb) "):
        self.expect(prompt)
        self.type(keys)

"""A pseudo-terminal with the program running on it."""

import fcntl
import os
import select
import struct
import termios

from .program import assert_sound
from .tools import TIME_LIMIT_SECONDS, wait_until


class Terminal:
    """The program's controlling terminal, and its standard descriptors unless told otherwise."""

    def __init__(self, lamina, *arguments, columns=80, **options):
        self._master, self._slave = os.openpty()
        self._shown = b""
        self._expected_to = 0
        fcntl.ioctl(self._slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        options = {"stdin": self._slave, "stdout": self._slave, "stderr": self._slave, **options}
        # These would override the terminal's size, and Python's readline can leave them set.
        options["env"] = {"COLUMNS": "", "LINES": "", **options.get("env", {})}
        self.process = lamina.popen(
            *arguments, preexec_fn=lambda: fcntl.ioctl(self._slave, termios.TIOCSCTTY, 0),
            **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        os.close(self._master)
        os.close(self._slave)

    @property
    def shown(self):
        while select.select([self._master], [], [], 0)[0]:
            self._shown += os.read(self._master, 4096)
        return self._shown.decode()

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._master)[3] & termios.ECHO)

    def expect(self, text):
        """Waits for the text to appear after what was last expected."""
        wait_until(lambda: text in self.shown[self._expected_to:], repr(text))
        self._expected_to = self.shown.index(text, self._expected_to) + len(text)

    def type(self, keys):
        os.write(self._master, keys)

    def answer(self, prompt, line):
        self.expect(prompt)
        self.type(line + b"\n")

    def wait(self):
        status = self.process.wait(TIME_LIMIT_SECONDS)
        assert_sound(status, self.shown)
        return status

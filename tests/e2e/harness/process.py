# SPDX-License-Identifier: BSD-3-Clause
"""A program that runs in the background, with its output in a file."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from .wait import PATIENCE, wait_for


class Process:
    def __init__(self, argv, log_path, env=None):
        self.log_path = log_path
        with open(log_path, "wb") as log:
            # The death signal ends it even if the test run is killed. It is tied to the calling
            # thread, so start programs from the test's own.
            self._child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *argv], env=env, start_new_session=True,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.pid = self._child.pid
        # A new session is a new scheduling group, which a test run of high priority would starve.
        with contextlib.suppress(OSError):
            nice = Path("/proc/self/autogroup").read_text().rpartition(" ")[2]
            Path(f"/proc/{self.pid}/autogroup").write_text(nice)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def running(self):
        return self._child.poll() is None

    def wait_for_log(self, pattern, timeout=PATIENCE):
        """Returns the match of a regular expression, and fails early if the program exits."""
        def search():
            running = self.running()
            match = re.search(pattern, self.log(), re.MULTILINE)
            if not match and not running:
                raise AssertionError(f"{self.log_path.stem} exited with {self._child.returncode} "
                                     f"before it logged {pattern!r}")
            return match
        return wait_for(search, f"{self.log_path.stem} to log {pattern!r}", timeout)

    def send_signal(self, number):
        self._child.send_signal(number)

    def wait(self, timeout=PATIENCE):
        """Returns the exit status, which is minus the signal's number if one ended it."""
        return self._child.wait(timeout)

    def stop(self, number=signal.SIGTERM):
        self.send_signal(number)
        return self.wait()

    def kill(self):
        """Ends the program and its children."""
        if self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._child.wait()

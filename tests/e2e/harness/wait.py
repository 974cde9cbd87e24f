# SPDX-License-Identifier: BSD-3-Clause
"""Waiting for a condition, which is what tests do instead of sleeping."""

import time

# Only a failing test waits this long, so it can be generous to a busy machine.
PATIENCE = 15


def wait_for(condition, what=None, timeout=PATIENCE):
    """Returns the first true result of condition(), or fails."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        late = time.monotonic() > deadline
        result = condition()
        if result:
            return result
        if late:
            raise TimeoutError(f"waited {timeout} s for {what or 'a condition'}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)

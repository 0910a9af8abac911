"""Lines for the user. They go to stderr, which leaves stdout to a command's result."""

import contextlib
import sys

from pyquagga._system import ranks


def say(line: str) -> None:
    if not ranks.current().is_main_rank:
        return
    # A run has to outlive its terminal or log reader: Ctrl-C ends `tee` before the last save is made.
    with contextlib.suppress(OSError):
        print(" ".join(line.splitlines()), file=sys.stderr, flush=True)


def tell(message: str) -> None:
    say(f"pyquagga: {message}")


def warn(message: str) -> None:
    tell(f"warning: {message}")

"""The `pyquagga` command."""

from __future__ import annotations

import importlib
import os
import signal
import sys
from collections.abc import Sequence

from pyquagga._readers.errors import InputError
from pyquagga.cli._parser import build_parser
from pyquagga.learning._checkpoint import CheckpointError
from pyquagga.network import DivergenceError
from pyquagga.text._messages import tell

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. A usage error raises SystemExit, as argparse does."""
    args = build_parser().parse_args(argv)
    try:
        # Each command imports only what it needs.
        status: int = importlib.import_module(f"pyquagga.cli._{args.command}").run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would flush into the pipe again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        tell("interrupted")
        return 128 + signal.SIGINT
    except MemoryError as error:
        # The library's own remedy, after the semicolon, knows nothing of flags.
        cause = str(error).partition(";")[0] or "an allocation failed"
        tell(f"error: out of memory: {cause}; {args.memory_remedy}")
        return 1
    except (InputError, CheckpointError, DivergenceError, OSError, ImportError) as error:
        tell(f"error: {error}")
        return 1
    return status

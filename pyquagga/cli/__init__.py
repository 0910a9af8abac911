"""The `pyquagga` command."""

from __future__ import annotations

import importlib
import os
import signal
import sys
from collections.abc import Sequence

from pyquagga._readers.errors import InputError
from pyquagga._system import ranks as _ranks
from pyquagga.cli._parser import build_parser
from pyquagga.learning._checkpoint import CheckpointError
from pyquagga.network import DivergenceError
from pyquagga.text._messages import tell

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a `pyquagga` command in this process.

    Args:
        argv: The arguments after the program's name, as in ``["eval", "model", "test.csv"]``. By default
            those of ``sys.argv``.

    Returns:
        The exit status. A usage error raises SystemExit instead, as argparse does.
    """
    args = build_parser().parse_args(argv)
    try:
        # Each command imports only what it needs.
        status: int = importlib.import_module(f"pyquagga.cli._{args.command}").run(args)
        print(end="", flush=True)  # Unlike sys.stdout.flush, this is safe if stdout was closed.
    except BrokenPipeError:
        _abandon_stdout()  # The reader has seen enough, as `head` does.
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except MemoryError as error:
        # The library's own remedy, after the semicolon, knows nothing of flags.
        cause = str(error).partition(";")[0] or "an allocation failed"
        return _fail(f"error: out of memory: {cause}; {args.memory_remedy}")
    except (InputError, CheckpointError, DivergenceError, ImportError) as error:
        return _fail(f"error: {error}")
    except OSError as error:
        _fail(
            f"error: {error.filename or 'the output'}: {error.strerror}; check the disk and the permissions"
        )
        try:
            print(end="", flush=True)
        except OSError:
            _abandon_stdout()
        return 1
    return status


def _fail(message: str, status: int = 1) -> int:
    _ranks.current().fail(status, lambda: tell(message))
    return status


def _abandon_stdout() -> None:
    """Python would flush it again at exit, and fail noisily."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

"""Runs the command line as `python -m pyquagga`."""

import sys

from pyquagga.cli import main

if __name__ == "__main__":
    sys.exit(main())

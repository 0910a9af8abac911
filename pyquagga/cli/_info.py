"""`pyquagga info`."""

import argparse

from pyquagga._base.version import VERSION
from pyquagga.cuda._devices import describe


def run(args: argparse.Namespace) -> int:
    facts = {"pyquagga": VERSION, **describe()}
    width = max(map(len, facts))
    for name, fact in facts.items():
        print(f"{name:{width}}  {fact}")
    return 0

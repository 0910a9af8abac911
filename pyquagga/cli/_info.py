"""`pyquagga info`."""

import argparse

import pyquagga
from pyquagga.cuda._devices import describe


def run(args: argparse.Namespace) -> int:
    facts = {"pyquagga": pyquagga.__version__, **describe()}
    width = max(map(len, facts))
    for name, fact in facts.items():
        print(f"{name:{width}}  {fact}")
    return 0

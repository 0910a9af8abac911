import runpy
from pathlib import Path


def test_the_example_learns_to_recall(backend):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "own_cell.py"))
    losses = example["train"](steps=100)
    assert losses[0] > 2
    assert losses[-1] < 0.2

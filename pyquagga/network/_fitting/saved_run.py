"""The checkpoint of a fit: a saved network, with what it takes to go on and to know the run again."""

from __future__ import annotations

import contextlib
import json
import numbers
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from pyquagga._base.fixed_arguments import is_built_in, named_arguments
from pyquagga.blocks._compiled.cell import CellBlock
from pyquagga.blocks._compiled.formula import FormulaBlock
from pyquagga.learning._checkpoint import Checkpoint, CheckpointError
from pyquagga.learning._update import Step
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.network._core.graph import Graph
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.store import Arrays
from pyquagga.network._fitting.arguments import Arguments
from pyquagga.network._folder import CONFIG, HISTORY, TRAINING, WEIGHTS, config_of, plain
from pyquagga.network._running.history import History, parse_history
from pyquagga.network._running.recipe import Recipe
from pyquagga.network._running.streamed_batches import Position

FILES = (CONFIG, HISTORY, WEIGHTS, TRAINING)
_EQUATIONS = "equations for"

# What a run must keep to, by the name that an error gives each. Any value is one that JSON can hold.
Identity = dict[str, Any]


@dataclass
class SavedRun:
    identity: Identity
    steps_before: int  # that the network had taken in earlier fits
    position: Position
    history: History
    weights: Arrays
    training_state: Arrays

    def save(self, checkpoint: Checkpoint, state: NetworkState, is_finished: bool) -> None:
        config = config_of(state, self.steps_before + self.history.step)
        config["fit"] = {"is_finished": is_finished, "position": asdict(self.position), "run": self.identity}
        contents = (config, asdict(self.history), self.weights, self.training_state)
        checkpoint.save(dict(zip(FILES, contents, strict=True)))

    def require_same(self, identity: Identity, checkpoint: Checkpoint) -> None:
        """What only one of the two knows is passed over, as a later version may know more of a field."""
        for name, value in json.loads(json.dumps(identity)).items():
            if (kept := self.identity.get(name, value)) == value:
                continue
            if name in ("train", "valid"):
                found = f"other {name} data"
            elif name.startswith(_EQUATIONS):
                found = f"other {name}"
            else:
                found = f"{name} {_shown(kept)}, not {_shown(value)}"
            raise refusal(checkpoint, found)


def refusal(checkpoint: Checkpoint, found: str) -> CheckpointError:
    return CheckpointError(
        f"the run in {checkpoint.path} has {found}; "
        "call fit as before to go on with it, or choose another folder"
    )


def load_run(checkpoint: Checkpoint) -> SavedRun | None:
    """None if the folder is free for a new run."""
    if not checkpoint.exists():
        if taken := set(FILES) & set(checkpoint.entries()):
            raise CheckpointError(
                f"{checkpoint.path / min(taken)} is not from a saved run; move it, or choose another folder"
            )
        return None
    config = checkpoint.load([CONFIG])[CONFIG]
    if not isinstance(config, dict) or "fit" not in config:
        raise CheckpointError(
            f"{checkpoint.path} holds a model that is not from a checkpoint of fit; choose another folder"
        )
    files = checkpoint.load(FILES)
    match files[CONFIG]:
        case {"steps": int(steps), "fit": {"run": dict(identity), "position": dict(position)}}:
            pass
        case _:
            raise checkpoint.damaged(CONFIG, "does not describe a run of fit")
    history = parse_history(files[HISTORY], steps)
    if history is None:
        raise checkpoint.damaged(HISTORY, "is not the history of this run")
    if {name: type(value) for name, value in position.items()} != {
        name: type(value) for name, value in asdict(Position()).items()
    }:
        raise checkpoint.damaged(CONFIG, "does not give a position in the data")
    return SavedRun(
        identity, steps - history.step, Position(**position), history, files[WEIGHTS], files[TRAINING]
    )


def identify_model(state: NetworkState) -> Identity:
    identity: Identity = {"class": state.name, "seed": state.seed, "dtype": state.dtype}
    identity["precision"] = state.precision
    identity |= {f"option {name}": _described(value) for name, value in state.scope.options.items()}
    nodes = list(state.scope.walk())
    identity["fields"] = sorted(node.name for node in nodes)
    for node in nodes:
        field = node._field
        identity[f"field {node.name}"] = type(field).__name__
        identity[f"the inputs of {node.name}"] = sorted(used.name for used in node._uses)
        for name in named_arguments(type(field)):  # A field keeps most of them under their own names.
            for attribute in (name, f"_{name}"):
                if attribute in vars(field):
                    identity[f"{node.name}'s {name}"] = _described(vars(field)[attribute])
    identity |= {f"the shape of {name}": list(each.shape) for name, each in state.parameters.items()}
    return identity


def identify_equations(graph: Graph) -> Identity:
    """Those of the cells and formulas, which change with a user's code."""
    digests = {
        node.name: [
            each._plan.trace.digest() for each in blocks if isinstance(each, (CellBlock, FormulaBlock))
        ]
        for node, blocks in graph.blocks_of.items()
    }
    return {f"{_EQUATIONS} {name}": found for name, found in digests.items() if found}


def identify_arguments(arguments: Arguments, recipe: Recipe) -> Identity:
    """The number of steps comes last, since most other differences change it too."""
    return {
        "batch": arguments.batch,
        "accumulate": arguments.accumulate,
        "window": arguments.window,
        "shuffle": arguments.shuffle,
        "lr": _described_policy(arguments.lr),
        "weight_decay": arguments.weight_decay,
        "clip_norm": _described(arguments.clip_norm),
        "average": arguments.average,
        "metrics": sorted(arguments.metrics),
        "monitor": arguments.monitor,
        "maximize": arguments.maximize,
        "patience": arguments.patience,
        "epochs": None if arguments.steps else arguments.epochs,
        "steps": recipe.steps,
        "warmup": recipe.warmup,
        "valid_every": recipe.validation_period,
    }


def identify_optimizer(optimizer: Any) -> Identity:
    identity: Identity = {"optimizer": type(optimizer).__name__}
    if isinstance(optimizer, Step):
        identity |= {
            f"the optimizer's {name}": _described(x) for name, x in optimizer._rule._asdict().items()
        }
        identity["the optimizer's momentum"] = _described_policy(optimizer.momentum_policy)
    return identity


def _described_policy(policy: Any) -> Any:
    """By the arguments that it was made with, where those can be told from its state."""
    if not hasattr(policy, "value") or not is_built_in(type(policy)):
        return _described(policy)
    settings = {
        name.lstrip("_"): sorted(value.items()) if isinstance(value, Mapping) else value
        for name, value in vars(policy).items()
        if isinstance(value, (numbers.Real, Mapping))
        and (name != "value" or type(policy) is FixedValuePolicy)
    }
    listed = ", ".join(f"{name}={_described(value)}" for name, value in settings.items())
    return f"{type(policy).__name__}({listed})"


def _described(value: Any) -> Any:
    """As JSON holds it, or else its name or kind."""
    with contextlib.suppress(TypeError):
        return plain(value)
    if isinstance(value, numbers.Real):
        return str(value)
    return value.__name__ if isinstance(value, type) else f"<{type(value).__name__}>"


def _shown(value: Any) -> str:
    return ", ".join(map(str, value)) or "none" if isinstance(value, list) else str(value)

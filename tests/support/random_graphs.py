"""Graphs of blocks that a seed wires together, and their gradients against finite differences."""

import numpy as np

from pyquagga import blocks
from pyquagga.context import Context
from pyquagga.utils import List
from tests.support.helpers import MASKS, Rig, below, gradient_of, loss_of, subclass

WIDTH = 3  # of every matrix and step that a layer may pick, so that any output fits any input
ROWS_IN_TABLE = 5
SIZES = [(4, 3), (2, 2), (4, 3), (1, 3), (2, 2), (4, 3)]  # (T, B), which recur so that passes are replayed


class RandomGraph:
    """Layers that each pick their inputs among all that came before, and a loss on whatever is left over."""

    def __init__(self, seed, devices=1, layers=9):
        self._rng, self._devices = np.random.default_rng(seed), devices
        self._rig = rig = Rig(dtype="float64")
        self.blocks, self._losses, self._used, self._weights_by_shape = [], [], set(), {}
        self._table = rig.matrix("table", ROWS_IN_TABLE, WIDTH)
        self._mask = rig.mask("fractional")
        self._mask_matrix = rig.matrix("mask matrix", rig.B, rig.T, draw=MASKS["binary"], gradient=False)
        apart = [rig.matrix(f"step {t}", rig.B, WIDTH, gradient=t != 1) for t in range(rig.T.capacity)]
        self._matrices = [rig.matrix("x", rig.B, WIDTH)]
        self._sequences = [rig.data("xs", WIDTH), List(apart, rig.T)]
        for _ in range(layers):
            self._choice(self._LAYERS)(self)
        for x in (*self._matrices, *self._sequences):
            if id(x) not in self._used:
                self._add_loss(x)
        rig.expect(self.blocks, None)

    def check(self):
        """At each size, bprop must give the slope along a random direction in all inputs at once."""
        rig = self._rig
        trained = {name: each for name, each in rig.inputs.items() if each.bpropagable}
        for T, B in SIZES:
            rig.resize(T=T, B=B)
            draws = rig.model.state_dict()
            centre = rig.forward()
            rig.model.bprop()
            direction = {name: self._rng.standard_normal(each.shape) for name, each in trained.items()}
            terms = [np.sum(gradient_of(each) * direction[name]) for name, each in trained.items()]
            ends = []
            for step in (1e-6, -1e-6):
                rig.model.load_state_dict(draws)
                for name, each in trained.items():
                    each.assign_npa(Context.default(), centre[name] + step * direction[name])
                    each.fprop()
                rig.model.fprop()
                ends.append(sum(np.sum(loss_of(loss)) for loss in self._losses))
            slope, scale = (ends[0] - ends[1]) / 2e-6, np.linalg.norm(terms)
            wiring = [type(block).__name__ for block in self.blocks]
            assert abs(sum(terms) - slope) <= 1e-7 * scale, (
                f"{sum(terms)} is not {slope} at {T=}, {B=}: {wiring}"
            )

    def _choice(self, options):
        return options[self._rng.integers(len(options))]

    def _coin(self):
        return self._choice([False, True])

    def _device(self):
        return self._rng.integers(self._devices)

    def _name(self):
        return f"input {len(self._rig.inputs)}"

    def _take(self, pool):
        """Mostly the newest, which makes depth, and otherwise any, which makes fan-out."""
        x = pool[-1] if self._coin() else self._choice(pool)
        self._used.add(id(x))
        return x

    def _pool(self):
        return self._choice([self._matrices, self._sequences])

    def _weights(self, *shape):
        if shape not in self._weights_by_shape or self._coin():
            self._weights_by_shape[shape] = self._rig.weights(self._name(), *shape)
        return self._weights_by_shape[shape]

    def _add(self, block):
        self.blocks.append(block)
        return block

    def _map(self, block_class, params, inputs, names=("output",), may_unroll=True, **options):
        """A block on matrices, or on each step of sequences."""
        if not isinstance(inputs[0], List):
            return self._add(block_class(*params, *inputs, device_id=self._device(), **options))
        if may_unroll and self._choice([False, False, True]):
            block_class = subclass(block_class)
        return self._add(
            blocks.SequencerBlock(block_class, params, inputs, names, device_id=self._device(), **options)
        )

    def _project(self, x, width):
        return self._map(blocks.DotBlock, [self._weights(width, WIDTH), self._weights(1, WIDTH)], [x]).output

    def _dense(self):
        pool = self._pool()
        scores, name = self._project(self._take(pool), WIDTH), self._choice(["tanh", "sigmoid", "relu"])
        pool.append(self._map(blocks.NonlinearityBlock, [], [scores], nonlinearity=name).output)

    def _unary(self):
        choices = [
            (blocks.SoftmaxBlock, []),
            (blocks.DropoutBlock, [0.3]),
            (blocks.GaussianNoiseBlock, [0, 1]),
        ]
        pool = self._pool()
        pool.append(self._map(*self._choice(choices), [self._take(pool)]).output)

    def _binary(self):
        pool, block_class = self._pool(), self._choice([blocks.AddBlock, blocks.MultiplyBlock])
        pool.append(self._map(block_class, [], [self._take(pool), self._take(pool)]).output)

    def _side_by_side(self):
        pool = self._pool()
        kind = (
            blocks.HorizontalStackBlock if pool is self._matrices else blocks.SequentialHorizontalStackBlock
        )
        joined = self._add(kind(self._take(pool), self._take(pool), device_id=self._device())).output
        pool.append(self._project(joined, 2 * WIDTH))

    def _batch_mean(self):
        parts = [self._take(self._matrices), self._take(self._matrices)]
        tall = self._map(blocks.VerticalStackBlock, [], parts).output
        row = self._map(blocks.MeanPoolingBlock, [], [tall], axis=0).output
        self._matrices.append(self._map(blocks.RepeatBlock, [], [row], repeats=self._rig.B, axis=0).output)

    def _lookup(self):
        rig, whole_sequence = self._rig, self._coin()
        ids = rig.matrix(
            self._name(), rig.B, rig.T if whole_sequence else 1, draw=below(ROWS_IN_TABLE), dtype="int"
        )
        table = self._choice([self._table, None]) or self._project(self._table, WIDTH)
        block = self._add(blocks.RowSlicingBlock(table, ids, dense=self._choice([False, False, True])))
        (self._sequences if whole_sequence else self._matrices).append(block.output)

    def _recurrent(self):
        cells = [(blocks.LstmBlock, 4, "ch"), (blocks.GruBlock, 3, "h"), (blocks.RnnBlock, 1, "h")]
        block_class, gates, names = self._choice(cells)
        params = [self._weights(rows, gates * WIDTH) for rows in (WIDTH, WIDTH, 1)]
        inputs = [self._take(self._sequences), self._choice([None, self._mask])]
        starts = [self._take(self._matrices) if self._coin() else None for _ in names]
        options = {"prev_names": names, "paddings": starts, "reverse": self._coin()}
        layer = self._map(block_class, [*params, None], inputs, names, **options)
        self._sequences.append(getattr(layer, self._choice(names)))

    def _decoder(self):
        params = [self._weights(WIDTH, 4 * WIDTH), None, None]
        options = {
            "prev_names": "ch",
            "paddings": [None, self._take(self._matrices)],
            "reverse": self._coin(),
        }
        self._sequences.append(self._map(blocks.InputlessLstmBlock, params, [self._mask], "h", **options).h)

    def _shift(self):
        """A List as users make them: a matrix, then the steps of a sequence, each one late."""
        steps = [self._take(self._matrices), *self._take(self._sequences).elements[:-1]]
        self._sequences.append(List(steps, self._rig.T))

    def _pooling(self):
        x, mask = self._take(self._sequences), self._choice([None, self._mask, self._mask_matrix])
        kind = self._choice(
            [
                blocks.SequentialSumPoolingBlock,
                blocks.SequentialMeanPoolingBlock,
                blocks.SequentialMaxPoolingBlock,
                blocks.LastSelectorBlock,
            ]
        )
        block = kind(x, mask=mask) if kind is blocks.LastSelectorBlock else kind(x, self._device(), mask=mask)
        self._matrices.append(self._add(block).output)

    def _attention(self):
        x, mask = self._take(self._sequences), self._choice([None, self._mask, self._mask_matrix])
        block = self._add(blocks.AttentionBlock(x, self._weights(WIDTH, 1), mask, self._device()))
        self._matrices.append(block.output)

    def _add_loss(self, x):
        rig, is_sequence = self._rig, isinstance(x, List)

        def target(width, **options):
            name = self._name()
            return (
                rig.data(name, width, **options) if is_sequence else rig.matrix(name, rig.B, width, **options)
            )

        kind = self._choice([blocks.SseBlock, blocks.SoftmaxCeBlock, blocks.SigmoidCeBlock])
        if kind is blocks.SseBlock:
            self._losses.append(self._map(kind, [], [x, target(WIDTH)], ()))
            return
        width, classes = (1, WIDTH) if kind is blocks.SoftmaxCeBlock else (WIDTH, 2)
        labels = target(width, draw=below(classes), dtype="int")
        mask = target(1, draw=MASKS["fractional"], gradient=False) if self._coin() else None
        # Only under 'mean' is the gradient always that of the reported loss.
        self._losses.append(self._map(kind, [], [x, labels, mask], (), may_unroll=False, reduction="mean"))

    _LAYERS = (
        _dense,
        _unary,
        _binary,
        _side_by_side,
        _batch_mean,
        _lookup,
        _lookup,
        _recurrent,
        _decoder,
        _shift,
        _pooling,
        _attention,
    )

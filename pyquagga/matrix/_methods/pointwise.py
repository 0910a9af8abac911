"""The functions of the backends' `pointwise` tables, and their derivatives. Operands broadcast."""

from __future__ import annotations

from pyquagga.backends._arguments import Function
from pyquagga.context import Context
from pyquagga.matrix._core.access import Access
from pyquagga.matrix._core.view import present
from pyquagga.matrix._methods.random import Generator


class Pointwise(Access):
    def _evaluate(
        self,
        context: Context,
        function: Function,
        quantity: str,
        x: Access,
        y: Access | Generator | None = None,
        weights: Access | None = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> None:
        """``self = alpha * weights * quantity(x, y) + beta * self``: 'value', or a derivative like 'by_x'.

        A Generator stands for its latest draw, uniform between the function's p and q.
        """
        operands = (x, None if isinstance(y, Generator) else y, weights)
        context = self._context_for(context, *present(*operands))
        given = iter(self._broadcast_inputs(context, present(*operands)))
        arrays = [None if each is None else next(given) for each in operands]
        noise = (y._key._get(), y._read_beside(context, self)) if isinstance(y, Generator) else ()
        out, beta = self._blend(context, beta)
        context._launch(self._backend.pointwise, function, quantity, out, *arrays, alpha, beta, *noise)

    def _sum_values(
        self,
        context: Context,
        function: Function,
        x: Access,
        y: Access | None,
        weights: Access | None,
        alpha: float,
    ) -> None:
        """``self = alpha * Σ weights * f(x, y)``, over the axes along which self broadcasts to x."""
        context = self._context_for(context, x, *present(y, weights))
        arrays = [None if each is None else each._read(context, x._spread(each)) for each in (x, y, weights)]
        if self.nelems == 1:
            context._launch(self._backend.pointwise_sum, function, self._write(context), *arrays, alpha)
        else:
            terms = x._temporary("terms")
            context._launch(
                self._backend.pointwise, function, "value", terms._write(context), *arrays, alpha, 0.0
            )
            self._matrix._sum_of(context, terms)

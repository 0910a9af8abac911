"""Matrix methods that work element by element. Operands broadcast, and may alias the result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pyquagga.context import Context
from pyquagga.matrix._core.access import Access, Scalar
from pyquagga.matrix._core.view import Operand, matrix_of
from pyquagga.matrix._sparse import SparseMatrix


class Arithmetic(Access):
    def scale(self, context: Context, alpha: Scalar, out: Operand | None = None) -> None:
        """``out = alpha * self``

        Args:
            context: The Context that queues the work.
            alpha: A number.
            out: The result, of this matrix's shape. Without it, this matrix is changed.
        """
        matrix_of(self if out is None else out)._apply(context, "copy", self, alpha=alpha)

    def clip(
        self, context: Context, min_value: Scalar, max_value: Scalar, out: Operand | None = None
    ) -> None:
        """``out = min(max(self, min_value), max_value)``. NaN stays NaN.

        Args:
            context: The Context that queues the work.
            min_value, max_value: The bounds, as numbers.
            out: The result, of this matrix's shape. Without it, this matrix is changed.
        """
        matrix_of(self if out is None else out)._apply(context, "clip", self, options=(min_value, max_value))

    def add_scaled(self, context: Context, alpha: Scalar, a: Operand | SparseMatrix) -> None:
        """``self += alpha * a``

        Args:
            context: The Context that queues the work.
            alpha: A number.
            a: A matrix that broadcasts to this one's shape, or a SparseMatrix.
        """
        if isinstance(a, SparseMatrix):
            for table, indexes, rows in a._as_rows_of(self._matrix):
                table.add_scaled_rows_slice(context, indexes, alpha, rows)
        else:
            self._apply(context, "copy", a, alpha=alpha, beta=1.0)

    def add(self, context: Context, a: Operand | SparseMatrix) -> None:
        """``self += a``

        Args:
            context: The Context that queues the work.
            a: A matrix that broadcasts to this one's shape, or a SparseMatrix.
        """
        self.add_scaled(context, 1.0, a)

    def sub(self, context: Context, a: Operand | SparseMatrix) -> None:
        """``self -= a``

        Args:
            context: The Context that queues the work.
            a: A matrix that broadcasts to this one's shape, or a SparseMatrix.
        """
        self.add_scaled(context, -1.0, a)

    def assign_add(self, context: Context, a: Operand, b: Operand) -> None:
        """``self = a + b``

        Args:
            context: The Context that queues the work.
            a, b: Matrices that broadcast to this one's shape, as rows and columns do.
        """
        self._apply(context, "add", a, b)

    def assign_sub(self, context: Context, a: Operand, b: Operand) -> None:
        """``self = a - b``

        Args:
            context: The Context that queues the work.
            a, b: Matrices that broadcast to this one's shape, as rows and columns do.
        """
        self._apply(context, "subtract", a, b)

    def assign_scaled_addition(self, context: Context, alpha: Scalar, a: Operand, b: Operand) -> None:
        """``self = alpha * (a + b)``

        Args:
            context: The Context that queues the work.
            alpha: A number.
            a, b: Matrices that broadcast to this one's shape, as rows and columns do.
        """
        self._apply(context, "add", a, b, alpha=alpha)

    def assign_scaled_subtraction(self, context: Context, alpha: Scalar, a: Operand, b: Operand) -> None:
        """``self = alpha * (a - b)``

        Args:
            context: The Context that queues the work.
            alpha: A number.
            a, b: Matrices that broadcast to this one's shape, as rows and columns do.
        """
        self._apply(context, "subtract", a, b, alpha=alpha)

    def add_scaled_subtraction(self, context: Context, alpha: Scalar, a: Operand, b: Operand) -> None:
        """``self += alpha * (a - b)``

        Args:
            context: The Context that queues the work.
            alpha: A number.
            a, b: Matrices that broadcast to this one's shape, as rows and columns do.
        """
        self._apply(context, "subtract", a, b, alpha=alpha, beta=1.0)

    def assign_sum(self, context: Context, matrices: Iterable[Operand]) -> None:
        """``self = Σ matrices``

        Args:
            context: The Context that queues the work.
            matrices: Any number of matrices that broadcast to this one's shape.
        """
        self._sum_products(context, [[each] for each in matrices], beta=0.0)

    def add_sum(self, context: Context, matrices: Iterable[Operand]) -> None:
        """``self += Σ matrices``

        Args:
            context: The Context that queues the work.
            matrices: Any number of matrices that broadcast to this one's shape.
        """
        self._sum_products(context, [[each] for each in matrices], beta=1.0)

    def hprod(self, context: Context, a: Operand) -> None:
        """``self *= a``: the Hadamard, or elementwise, product.

        Args:
            context: The Context that queues the work.
            a: A matrix that broadcasts to this one's shape, as a row or a column does.
        """
        self._apply(context, "multiply", self, a)

    def assign_hprod(self, context: Context, a: Operand, b: Operand, c: Operand | None = None) -> None:
        """``self = a * b * c``, element by element.

        Args:
            context: The Context that queues the work.
            a, b, c: Matrices that broadcast to this one's shape. c may be None.
        """
        self.add_hprod(context, a, b, c, alpha=0.0)

    def add_hprod(
        self, context: Context, a: Operand, b: Operand, c: Operand | None = None, alpha: Scalar = 1.0
    ) -> None:
        """``self = a * b * c + alpha * self``, element by element.

        Args:
            context: The Context that queues the work.
            a, b, c: Matrices that broadcast to this one's shape. c may be None.
            alpha: The factor of what this matrix holds.
        """
        self._apply(context, "multiply", *((a, b) if c is None else (a, b, c)), beta=alpha)

    def add_scaled_hprod(self, context: Context, a: Operand, b: Operand, alpha: Scalar, beta: Scalar) -> None:
        """``self = alpha * self + beta * a * b``, element by element.

        Args:
            context: The Context that queues the work.
            a, b: Matrices that broadcast to this one's shape, as rows and columns do.
            alpha, beta: Numbers.
        """
        self._apply(context, "multiply", a, b, alpha=beta, beta=alpha)

    def assign_sum_hprod(
        self,
        context: Context,
        a: Operand,
        b: Operand,
        c: Operand,
        d: Operand,
        e: Operand | None = None,
        f: Operand | None = None,
        g: Operand | None = None,
        h: Operand | None = None,
        i: Operand | None = None,
        j: Operand | None = None,
        k: Operand | None = None,
    ) -> None:
        """``self = ab + cd``, ``abc + de`` or ``abc + de + fg + hi + jk``, for 4, 5 or 11 operands.

        Args:
            context: The Context that queues the work.
            a, b, c, d, e, f, g, h, i, j, k: Matrices that broadcast to this one's shape. Their products are
                elementwise.
        """
        x = [each for each in (a, b, c, d, e, f, g, h, i, j, k) if each is not None]
        if len(x) not in (4, 5, 11):
            raise ValueError(f"assign_sum_hprod takes 4, 5 or 11 operands, not {len(x)}")
        first = 2 + len(x) % 2
        self._sum_products(context, [x[:first], *zip(x[first::2], x[first + 1 :: 2], strict=True)], beta=0.0)

    def add_scaled_div_sqrt(
        self, context: Context, alpha: Scalar, a: Operand, b: Operand, epsilon: Scalar
    ) -> None:
        """``self += alpha * a / sqrt(b + epsilon)``

        Args:
            context: The Context that queues the work.
            alpha: A number.
            a, b: Matrices that broadcast to this one's shape, as rows and columns do.
            epsilon: A number.
        """
        self._apply(context, "over_root", a, b, alpha=alpha, beta=1.0, options=[epsilon])

    def _sum_products(self, context: Context, terms: Sequence[Sequence[Operand]], beta: float) -> None:
        """``self = Σ Π factors + beta * self``. The sum is taken apart, since any factor may be self."""
        total = self._temporary("sum")
        total._apply(context, "copy", alpha=0.0)
        for factors in terms:
            total._apply(context, "multiply" if len(factors) > 1 else "copy", *factors, beta=1.0)
        self._apply(context, "copy", total, beta=beta)

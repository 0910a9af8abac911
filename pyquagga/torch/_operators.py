"""A layer's two passes as PyTorch operators with a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

_Tensors = Sequence[Tensor | None]


class Passes(Protocol):
    def new_results(self) -> list[Tensor]:
        """Room for the results, and then for what the backward pass needs."""

    def forward(self) -> list[Tensor]:
        """The same, filled in."""

    def backward(self, saved: list[Tensor], given: list[Tensor | None], wanted: list[bool]) -> list[Tensor]:
        """From the gradients `given` to the results, those of the tensors that are `wanted`."""


class Differentiable:
    """Registers ``pyquagga::<name>`` and its backward pass, and calls the former.

    `layer` takes a string of settings, and tensors of which any may be None. `count_results` takes the
    settings. Unless the backward pass `reads_results`, they are not saved, and so may be changed in place.
    """

    def __init__(
        self,
        name: str,
        layer: Callable[[str, _Tensors], Passes],
        count_results: Callable[[str], int],
        *,
        reads_results: bool = True,
    ) -> None:
        # Autograd does not look into a list that holds None, so an operator gets the others and their places.
        @torch.library.custom_op(f"pyquagga::{name}", mutates_args=())
        def operator(settings: str, tensors: list[Tensor], present: list[bool]) -> list[Tensor]:
            return layer(settings, _spread(tensors, present)).forward()

        @torch.library.custom_op(f"pyquagga::{name}_backward", mutates_args=())
        def backward_operator(
            settings: str, tensors: list[Tensor], present: list[bool], wanted: list[bool]
        ) -> list[Tensor]:
            return backward(settings, _spread(tensors, present), wanted)

        def backward(settings: str, everything: list[Any], wanted: list[bool]) -> list[Tensor]:
            """`everything` is the tensors, what the forward pass saved, and the gradients of its results."""
            first, last = len(wanted), -count_results(settings)
            return layer(settings, everything[:first]).backward(
                everything[first:last], everything[last:], wanted
            )

        def save(ctx: Any, settings: str, tensors: _Tensors, output: list[Tensor]) -> None:
            ctx.settings, ctx.count = settings, count_results(settings)
            ctx.wanted = [each is not None and each.requires_grad for each in tensors]
            ctx.set_materialize_grads(False)
            ctx.mark_non_differentiable(*output[ctx.count :])
            ctx.save_for_backward(*tensors, *output[0 if reads_results else ctx.count :])

        def backward_through_operators(ctx: Any, given: _Tensors) -> tuple[Any, ...]:
            saved = ctx.saved_tensors
            found = backward_operator(ctx.settings, *_gathered([*saved, *given[: ctx.count]]), ctx.wanted)
            pairs = zip(_spread(found, ctx.wanted), saved, strict=False)
            return None, [gradient for gradient, tensor in pairs if tensor is not None], None

        class Direct(torch.autograd.Function):  # type: ignore[misc]
            """An operator's dispatch takes longer than a small layer, so eager code goes around it."""

            @staticmethod
            def forward(ctx: Any, settings: str, *tensors: Tensor | None) -> tuple[Tensor, ...]:
                save(ctx, settings, tensors, output := layer(settings, tensors).forward())
                return tuple(output)

            @staticmethod
            def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
                if torch.is_grad_enabled():
                    raise RuntimeError(
                        "pyquagga's layers have no second derivative, which create_graph asks for"
                    )
                found = backward(ctx.settings, [*ctx.saved_tensors, *given[: ctx.count]], ctx.wanted)
                return None, *_spread(found, ctx.wanted)

        operator.register_fake(lambda settings, *tensors: layer(settings, _spread(*tensors)).new_results())
        backward_operator.register_fake(_shapes_of_gradients)
        operator.register_autograd(
            backward_through_operators,
            setup_context=lambda ctx, inputs, output: save(ctx, inputs[0], _spread(*inputs[1:]), output),
        )
        self.operator, self._direct = operator, Direct.apply

    def __call__(self, settings: str, tensors: _Tensors) -> list[Tensor]:
        if torch.compiler.is_compiling() or type(tensors[0]) not in (Tensor, torch.nn.Parameter):
            return list(self.operator(settings, *_gathered(tensors)))
        if (transform := active_transform()) is not None:
            raise RuntimeError(f"pyquagga's layers cannot run under {transform}")
        return list(self._direct(settings, *tensors))


def active_transform() -> str | None:
    """One that needs to see inside a layer."""
    if torch.jit.is_tracing():
        return "torch.jit.trace"
    return "torch.func" if torch._C._are_functorch_transforms_active() else None


def _gathered(tensors: _Tensors) -> tuple[list[Tensor], list[bool]]:
    return [each for each in tensors if each is not None], [each is not None for each in tensors]


def _spread(tensors: Sequence[Tensor], present: Sequence[bool]) -> list[Any]:
    rest = iter(tensors)
    return [next(rest) if is_present else None for is_present in present]


def _shapes_of_gradients(
    settings: str, tensors: list[Tensor], present: list[bool], wanted: list[bool]
) -> list[Tensor]:
    pairs = zip(_spread(tensors, present), wanted, strict=False)
    return [each.new_empty(each.shape) for each, wants in pairs if wants]

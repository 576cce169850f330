"""The ReLU layers before a pooled one, applied to a group of rows and taken back again.

A cloud's own matrix is multiplied into the weight that follows it, so it costs nothing per row.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gsda.kernels.constants import kept
from gsda.kernels.cpu.jit import Array, loose_helper
from gsda.kernels.cpu.outer import add_outer
from gsda.kernels.cpu.panels import apply, panels_of, scratch_for
from gsda.kernels.cpu.pooling import padded
from gsda.kernels.portable import Hidden

_LAYERS = 3  # empty ones fill the tuples up to this, since Numba compiles for each length
# Panels, scales and biases, each by layer. The first two have one entry, or one for each cloud.
Packed = tuple[Any, Any, Any]


def _filled(tensors: Sequence[Tensor], dimensions: int, **like: Any) -> tuple[Tensor, ...]:
    empty = torch.empty([0] * dimensions, **like)
    return (*tensors, *[empty] * (_LAYERS - len(tensors)))


class Layers:
    """Hidden layers, with all channels but the first one's inputs padded to whole panels."""

    def __init__(self, given: Sequence[Hidden]) -> None:
        self.given = given
        self.weights: list[Tensor] = []
        self.biases: list[Tensor] = []
        self.own: dict[int, int] = {}  # from the place of a cloud's matrix to its layer's
        for place, (weight, bias) in enumerate(given):
            if bias is None:
                assert place - 1 not in self.own, "a layer must follow a cloud's own matrix"
                self.own[place] = len(self.weights)
                continue
            weight = weight @ given[place - 1][0] if place - 1 in self.own else weight[None]
            self.weights.append(padded(weight) if self.weights else weight)
            self.biases.append(padded(bias))

    def packed(self, transposed: bool = False) -> Packed:
        both = [kept(panels_of, padded(w.mT) if transposed else w) for w in self.weights]
        panels, sizes = [words for words, _ in both], [scales for _, scales in both]
        biases = [torch.zeros_like(each[0]) for each in sizes] if transposed else self.biases
        return _filled(panels, 4, dtype=torch.int32), _filled(sizes, 2), _filled(biases, 1)

    def zeros(self) -> tuple[Tensor, ...]:
        """For each layer that differs by cloud, room for its weight's gradient, transposed."""
        return _filled(
            [
                torch.zeros(len(weight) * (at in self.own.values()), weight.shape[2], len(bias))
                for at, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True))
            ],
            3,
        )

    def gradients(self, of_weights: Sequence[Tensor]) -> list[Tensor | None]:
        """Those of the given matrices, from `zeros` once it is filled in."""
        found: list[Tensor | None] = [None] * len(self.given)
        for place, layer in self.own.items():
            matrix, weight = self.given[place][0], self.given[place + 1][0]
            found[place] = (of_weights[layer][:, : matrix.shape[2], : len(weight)] @ weight).mT
        return found


@loose_helper
def room_for(layers: Packed, rows: int) -> Any:
    """For each layer that is not empty, its scratch arrays and space for its result."""
    return [
        (scratch_for(layers[0][at][0]), np.empty((rows, len(layers[2][at])), np.float32))
        for at in range(len(layers[2]))
        if len(layers[2][at])
    ]


@loose_helper
def _apply(rows: Array, layers: Packed, at: int, cloud: int, slope: float, room: Any) -> Array:
    (panels, sizes, biases), (scratch, out) = layers, room[at]
    which = cloud % len(panels[at])
    apply(rows, (panels[at][which], sizes[at][which], biases[at]), slope, scratch, out)
    return out[: len(rows)]


@loose_helper
def forward(rows: Array, layers: Packed, cloud: int, room: Any) -> Array:
    for at in range(len(room)):
        rows = _apply(rows, layers, at, cloud, 0.0, room)
    return rows


@loose_helper
def through_relu(grad: Array, outputs: Array) -> None:
    for r in range(len(grad)):
        for i in range(outputs.shape[1]):
            grad[r, i] *= np.float32(outputs[r, i] > 0)


@loose_helper
def backward(
    grad: Array, rows: Array, passed: Any, transposed: Packed, cloud: int, room: Any, out: Any
) -> Array:
    """The gradient of `rows`, whose `forward` used the room `passed`. Adds weights' to `out`."""
    for at in range(len(room) - 1, -1, -1):
        through_relu(grad, passed[at][1])
        if len(out[at]):
            inputs = passed[at - 1][1][: len(rows)] if at else rows
            unused = np.zeros(inputs.shape[1], np.float32)
            add_outer(inputs, inputs, grad, 1.0, out[at][cloud], unused)
        grad = _apply(grad, transposed, at, cloud, 1.0, room)
    return grad

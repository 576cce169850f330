"""Packing a constant matrix once, however often it is multiplied."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage

from gsda.runtime.batches import precision_is_reduced

_KEPT: WeakKeyDictionary[UntypedStorage, dict[Any, Any]] = WeakKeyDictionary()


def constant(tensor: Tensor) -> Tensor:
    """Mark `tensor` and its views as never trained: an optimiser's step may go unrecorded."""
    if not tensor.is_inference():  # no change to those is recorded
        _KEPT[tensor.untyped_storage()] = {}
    return tensor


def is_constant(matrix: Tensor) -> bool:
    return matrix.untyped_storage() in _KEPT


def kept[T](pack: Callable[[Tensor], T], matrix: Tensor) -> T:
    """`pack(matrix)`, kept if `matrix` is constant, until it is freed or torch records a change."""
    known = _KEPT.get(matrix.untyped_storage())
    if known is None:
        return pack(matrix)
    key = pack, matrix.data_ptr(), matrix.shape, matrix.stride(), precision_is_reduced()
    if key not in known or known[key][0] != matrix._version:
        known[key] = matrix._version, pack(matrix)
    return known[key][1]

"""Packing a constant matrix once, however often it is multiplied."""

from collections.abc import Callable

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gsda.runtime.batches import precision_is_reduced

_KEPT = WeakIdKeyDictionary()


def _owner(view: Tensor) -> Tensor:
    return view if view._base is None else view._base


def is_constant(matrix: Tensor) -> bool:
    """Whether torch would record any change to it, which a fused optimiser's step need not be."""
    return not (_owner(matrix).requires_grad or matrix.is_inference())


def kept[T](pack: Callable[[Tensor], T], matrix: Tensor) -> T:
    """`pack(matrix)`, kept for as long as the tensor that `matrix` is a view of lives unchanged."""
    if not is_constant(matrix):
        return pack(matrix)
    known = _KEPT.setdefault(_owner(matrix), {})
    key = pack, matrix.data_ptr(), matrix.shape, matrix.stride(), precision_is_reduced()
    if key not in known or known[key][0] != matrix._version:
        known[key] = matrix._version, pack(matrix)
    return known[key][1]

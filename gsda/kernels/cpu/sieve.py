"""The maxima of a linear layer over many rows, sought in 8 bits and then taken in float32.

Bytes multiply twice as fast as 16-bit integers, but a product is then off by 0.2% of its factors'
lengths. That is enough to rule out all but some ten rows of a thousand for each channel.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gsda.kernels.cpu.jit import Array, loose_helper
from gsda.kernels.cpu.panels import PANEL
from gsda.kernels.cpu.simd import (
    FAST_INTEGERS,
    TILE,
    WIDTH,
    above,
    byte_tiles,
    larger,
    load,
    lowest_bit,
    prefetch,
    splat,
)
from gsda.runtime.batches import precision_is_reduced

# A product is summed in two halves of 16 bits: bytes 0 and 1 of each word, and bytes 2 and 3. No
# half of a factor is longer than _LENGTH before rounding or 181 after it, and 181^2 < 2^15.
_LENGTH, _DEEPEST = 175, 256
_UPPER = np.arange(_DEEPEST) // 2 % 2.0
_SLACK = 250  # how far below the best a contender may lie: some 4 deviations of the rounding error
_LINE, _AHEAD = 16, 3  # the floats in a cache line, and how many contenders early a row is fetched


def worth_sifting(rows: int, depth: int) -> bool:
    return FAST_INTEGERS and precision_is_reduced() and 64 <= depth <= min(rows // 4, _DEEPEST)


def coarse_panels(weight: Tensor) -> Tensor:
    """`weight` as words of four signed bytes (panels, depth, PANEL), each channel scaled freely."""
    weight = F.pad(weight, (0, -weight.shape[1] % 4, 0, -len(weight) % PANEL))
    weight = weight / weight.abs().amax(1, keepdim=True).clamp(min=1e-37)
    halves = weight.square().view(len(weight), -1, 4).sum(1).view(-1, 2, 2).sum(2)
    weight = weight * (_LENGTH * halves.amax(1, keepdim=True).rsqrt()).clamp(max=127)
    return weight.round().char().view(torch.int32).unflatten(0, (-1, PANEL)).mT.contiguous()


@loose_helper
def _coarse_rows(rows: Array, words: Array) -> None:
    """Unsigned bytes: one shift and one scale for all the rows leave the winners as they are."""
    low, longest = rows[0].copy(), 1e-60
    for r in range(len(rows)):
        for i in range(len(low)):
            low[i] = np.fmin(low[i], rows[r, i])
    for r in range(len(rows)):
        whole = half = 0.0
        for i in range(len(low)):
            square = np.float64(rows[r, i] - low[i]) ** 2
            whole, half = whole + square, half + square * _UPPER[i]
        longest = max(longest, half, whole - half)
    octets, factor = words.view(np.uint8), np.float32(_LENGTH / np.sqrt(longest))
    for r in range(len(rows)):
        for i in range(len(low)):
            octets[r, i] = np.int32(np.rint((rows[r, i] - low[i]) * factor))


@loose_helper
def _contenders(sums: Array, channels: int, rows: Array, lanes: Array) -> int:
    """List the `rows` near some channel's best, and in `lanes` a bit for each such channel."""
    left = right = splat(-np.inf)
    for at in range(0, sums.size, PANEL):
        left, right = larger(left, load(sums, at)), larger(right, load(sums, at + WIDTH))
    left, right = left - splat(_SLACK), right - splat(_SLACK)
    count, real = np.uint64(0), (1 << min(channels, PANEL)) - 1
    for r in range(len(sums)):
        bits = above(load(sums, r * PANEL + WIDTH), right) << WIDTH
        bits = (bits | above(load(sums, r * PANEL), left)) & real
        rows[count], lanes[count] = r, bits
        count += np.uint64(bits != 0)
    return int(count)


@loose_helper
def _fetch(matrix: Array, first: int, count: int) -> None:
    for at in range(first * matrix.shape[1], (first + count) * matrix.shape[1] + _LINE, _LINE):
        prefetch(matrix, at)


@loose_helper
def sift(rows: Array, panels: Array, weight: Array, best: Array, winners: Array) -> None:
    """Write the maxima of `rows @ weight.T`, and their rows, for the channels of `panels`."""
    words = np.zeros((len(rows) + TILE, panels.shape[1]), np.int32)
    sums = np.empty((len(words), PANEL), np.float32)
    listed, lanes = np.zeros((2, len(rows) + _AHEAD), np.int64)
    _coarse_rows(rows, words)
    for panel in range(len(panels)):
        byte_tiles(words, len(rows), panels[panel], sums)
        first = panel * PANEL
        best[first : first + PANEL], winners[first : first + PANEL] = -np.inf, 0
        count = _contenders(sums[: len(rows)], len(weight) - first, listed, lanes)
        _fetch(weight, first, PANEL)
        for k in range(count):
            _fetch(rows, listed[k + _AHEAD], 1)
            r, bits = np.uint64(listed[k]), lanes[k]
            while bits:
                c, total = np.uint64(first + lowest_bit(bits)), np.float32(0)
                for i in range(rows.shape[1]):
                    total += rows[r, i] * weight[c, i]
                winners[c] = max(winners[c], np.int32(np.int32(r) * (total > best[c])))
                best[c] = max(best[c], total)
                bits &= bits - 1

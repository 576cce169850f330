"""What the Triton kernels share: a program's place, masked tiles, and a precise product."""

import torch
import triton
import triton.language as tl

# Triton's interpreter cannot multiply bfloat16.
GRADIENT = torch.float32 if triton.knobs.runtime.interpret else torch.bfloat16


def block(size: int, most: int = 2**30, least: int = 16) -> int:
    """The side of a tile that covers `size`, if it may. Matrix units take no less than 16."""
    return max(least, min(most, triton.next_power_of_2(size)))


@triton.jit
def place(size: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """This program's cloud, and its block of positions below `size`."""
    blocks = tl.cdiv(size, BLOCK)
    program = tl.program_id(0)
    return (program // blocks).to(tl.int64), program % blocks * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def get(
    matrix: tl.tensor, row: tl.tensor, rows: tl.tensor, column: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    inside = (row < rows)[:, None] & (column < columns)[None, :]
    return tl.load(matrix + row[:, None] * columns + column[None, :], inside, 0)


@triton.jit
def put(
    matrix: tl.tensor,
    row: tl.tensor,
    rows: tl.tensor,
    column: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
) -> None:
    inside = (row < rows)[:, None] & (column < columns)[None, :]
    tl.store(matrix + row[:, None] * columns + column[None, :], values, inside)


@triton.jit
def add(
    matrix: tl.tensor,
    row: tl.tensor,
    wanted: tl.tensor,
    column: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
) -> None:
    """Add the `wanted` rows of `values` to rows that other programs may add to as well."""
    inside = wanted[:, None] & (column < columns)[None, :]
    tl.atomic_add(matrix + row[:, None] * columns + column[None, :], values, inside, "relaxed")


@triton.jit
def split_dot(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
    """`total + a @ b` to some 21 bits from three float16 products, for entries of order 1."""
    a_high, b_high = a.to(tl.float16), b.to(tl.float16)
    total = tl.dot((a - a_high).to(tl.float16), b_high, total)
    total = tl.dot(a_high, (b - b_high).to(tl.float16), total)
    return tl.dot(a_high, b_high, total)

"""Points from delimited text, however a person or a spreadsheet laid it out."""

import csv
import re
from itertools import islice

import numpy as np

from gsda.settings.errors import InputError

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)


def parse_points(text: str) -> np.ndarray:
    """The columns named x, y and z, or else the first three.

    Comments, a header and a count line may come first. Fields are parted by semicolons, tabs,
    bars, commas or blanks, and where that is unambiguous the decimal mark may be a comma.
    """
    lines = [
        line for line in text.replace("\N{MINUS SIGN}", "-").splitlines() if line.strip(" \t,;\x1a")
    ]
    body = [line for line in lines if not _is_comment(line)]
    if not body:
        raise InputError("holds no points")
    separator = _separator(body[len(body) // 2 + len(body) // 4])
    names: list[str] = []
    count, start = None, 0
    for line in islice(lines, 100):
        fields = _fields([line.lstrip("#/% ")], separator)[0]
        if _is_comment(line) or _is_header(fields, body[-1], first=not start):
            names = fields if "x" in map(_axis, fields) or not _is_comment(line) else names
        elif len(fields) == 1 and fields[0].isdecimal() and count is None:
            count = int(fields[0])
        else:
            break
        start += not _is_comment(line)
    rows = _fields(
        [_uncommented(line) for line in body[start:] if line not in body[:start]], separator
    )
    return _coordinates(rows, _columns(names), count, separator)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("//", "%", "sep=")) or not _uncommented(line).strip()


def _uncommented(line: str) -> str:
    """Without what follows a #, unless that is a spreadsheet's error, such as #DIV/0!."""
    return re.sub(r"#(?![A-Z/0]+[!?]|N/A).*", "", line) if "#" in line else line


def _is_header(fields: list[str], last_line: str, *, first: bool) -> bool:
    filled = [field for field in fields if field]
    numbered = first and len(filled) > 2 and filled == [str(i) for i in range(len(filled))]
    # pandas heads unnamed columns 0, 1, 2, which decimals further down tell from a point.
    return (numbered and "." in last_line) or not any(map(_NUMBER.fullmatch, filled[:3]))


def _separator(line: str) -> str | None:
    """The mark between fields; None for blanks."""
    line = _uncommented(line).strip()
    for mark in ";|":
        if mark in line:
            return mark
    words = [word.strip('"') for word in line.split()]
    if len(words) >= 3 and all(map(_NUMBER.fullmatch, words[:2])) and not words[0].endswith(","):
        return "\t" if line.count("\t") == len(words) - 1 and " " not in line else None
    return "," if "," in line else "\t" if "\t" in line else None


def _fields(lines: list[str], separator: str | None) -> list[list[str]]:
    if separator is None:
        return [[word.strip('"') for word in line.split()] for line in lines]
    cut = [line.rstrip().rstrip(separator) for line in lines]
    rows = csv.reader(cut, delimiter=separator, skipinitialspace=True)
    return [[field.strip() for field in row] for row in rows]


def _axis(name: str) -> str:
    """'X', 'x (m)', 'pos_x' and 'Points:x' all name x."""
    found = re.fullmatch(
        r"(?:(?:pos|position|points?|coord)[_ .:]?)?([xyz])(?:\W.*|_m+)?", name.lower()
    )
    return found[1] if found else name.lower()


def _columns(names: list[str]) -> list[int]:
    axes = [_axis(name) for name in names if not name.startswith(("(", "["))]
    missing = [axis for axis in "xyz" if axis not in axes]
    if not missing:
        return [axes.index(axis) for axis in "xyz"]
    if len(missing) == 1:
        raise InputError(f"has no {missing[0]} column")
    return [1, 2, 3] if axes and axes[0] in ("", "id", "index") else [0, 1, 2]


def require_count(kind: str, announced: int, found: int) -> None:
    if announced != found:
        raise InputError(f"announces {announced} {kind} but holds {found}; is it cut short?")


def _coordinates(
    rows: list[list[str]], columns: list[int], count: int | None, separator: str | None
) -> np.ndarray:
    if not rows:
        raise InputError("holds no points")
    if count is not None:
        require_count("points", count, len(rows))
    if separator == "," and _split_decimals(rows):
        raise InputError("uses commas both between fields and as decimal marks, which is ambiguous")
    for number, row in enumerate(rows, 1):
        if len(row) <= max(columns):
            axis = "xyz"[next(i for i, column in enumerate(columns) if column >= len(row))]
            raise InputError(f"point {number} has no {axis}; it has {len(row)} fields")
        if len(row) != len(rows[0]):
            raise InputError(
                f"point {number} has {len(row)} fields, but the first has {len(rows[0])}"
            )
    fields = [row[column] for row in rows for column in columns]
    text = "".join(fields)
    if "," in text and "." in text:
        raise InputError("has both points and commas in its numbers, which is ambiguous")
    try:
        return np.array([field.replace(",", ".") for field in fields], float).reshape(-1, 3)
    except ValueError:
        at = next(i for i, field in enumerate(fields) if not _NUMBER.fullmatch(field))
        raise InputError(f"point {at // 3 + 1} has {fields[at]!r} for {'xyz'[at % 3]}") from None


def _split_decimals(rows: list[list[str]]) -> bool:
    """Whether rows of integers are really the halves of decimals, as in -0,25,1,05,0,5."""
    fields = [field for row in rows[:100] for field in row]
    whole = all(re.fullmatch(r"-?\d+(e[-+]?\d+)?", field, re.IGNORECASE) for field in fields)
    return whole and len(rows[0]) > 3 and any(re.match(r"-0|0\d", field) for field in fields)

"""Files that are either whole or absent, and that say which format they are in."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import safe_open

from gsda.settings.errors import InputError, reading

PathLike = str | os.PathLike[str]
VERSIONS = {"dataset": 1, "weights": 1, "adversarial": 1, "records": 1, "provenance": 1}


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """A scratch path that takes the place of `path` once the block has finished."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def stamp(kind: str) -> dict[str, Any]:
    return {"format": f"gsda-{kind}", "version": VERSIONS[kind]}


def check_stamp(kind: str, header: Mapping[str, Any]) -> None:
    if header.get("format") != f"gsda-{kind}":
        raise InputError(f"is not a gsda {kind} file")
    if header["version"] > VERSIONS[kind]:
        raise InputError(f"has format version {header['version']}; upgrade gsda to read it")


def write_text(path: PathLike, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: PathLike, kind: str, content: Mapping[str, Any], **style: Any) -> None:
    write_text(path, json.dumps({**stamp(kind), **content}, **style) + "\n")


def read_json(path: PathLike, kind: str) -> dict[str, Any]:
    with reading(path):
        content = json.loads(Path(path).read_bytes())
        check_stamp(kind, content)
    return content


def weights_header(path: PathLike) -> dict[str, Any]:
    """What gsda noted in a safetensors file, read without its tensors; empty for a stranger's."""
    with safe_open(path, "numpy") as file:
        header = json.loads((file.metadata() or {}).get("gsda", "{}"))
    if header:
        check_stamp("weights", header)
    return header


def sha256(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""One cloud from a point file or a mesh."""

import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from gsda.data.surface import sample_triangles
from gsda.data.text import parse_points, require_count
from gsda.runtime.files import PathLike
from gsda.settings.errors import InputError, reading

MESHES = (".off", ".ply", ".obj", ".stl")
SUFFIXES = (*MESHES, ".pcd", ".npy", ".xyz", ".pts", ".txt", ".csv", ".tsv")


def read_cloud(path: PathLike, points: int | None = None) -> np.ndarray:
    """A float32 array (n, 3) in the file's own coordinates.

    A point file comes as stored, or as a fixed random choice of `points` of it. A mesh is sampled
    on its surface, at 1,024 points by default.
    """
    return read_exactly(path, points).astype(np.float32)


def read_exactly(path: PathLike, points: int | None = None) -> np.ndarray:
    """`read_cloud` in float64, which surveyed coordinates far from the origin need."""
    path, rng = Path(path), np.random.default_rng(0)
    with reading(path):
        if points is not None and points < 1:
            raise InputError(f"points={points} must be positive")
        found = _parse(path).astype(np.float64)
        if not found.size:
            raise InputError("holds no points")
        if not (np.abs(found) <= np.finfo(np.float32).max).all():
            raise InputError("holds NaN or infinite coordinates")
        if found.ndim == 3:
            return sample_triangles(found, points or 1024, rng)
        if points is None:
            return found
        if points > len(found):
            raise InputError(f"has too few points: {len(found)}, where {points} are needed")
        return found[np.sort(rng.choice(len(found), points, replace=False))]


def _parse(path: Path) -> np.ndarray:
    """Points (n, 3) or triangles (n, 3, 3)."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"is of no known type; gsda reads {', '.join(SUFFIXES)}")
    if not (raw := path.read_bytes()):
        raise InputError("is empty, so it has no points")
    if suffix == ".npy":
        return _npy(raw)
    if suffix == ".pcd":
        return _pcd(raw)
    return _mesh(raw, suffix) if suffix in MESHES else parse_points(_text(raw))


def _text(raw: bytes) -> str:
    return raw.decode(json.detect_encoding(raw), errors="replace")


def _tidy(raw: bytes) -> bytes:
    """A text file without byte order mark, blank lines, stray blanks or foreign line ends."""
    text = _text(raw)
    if re.search(r"^[-+.\d\sv]*\d,\d", text, re.MULTILINE):
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)  # blanks part the fields, so these are decimal
    lines = (" ".join(line.split()) for line in text.splitlines())
    return "".join(f"{line}\n" for line in lines if line).encode()


def _npy(raw: bytes) -> np.ndarray:
    array = np.lib.format.read_array(io.BytesIO(raw), allow_pickle=False)
    array = array[0] if array.ndim == 3 and len(array) == 1 else array
    if array.ndim == 2 and len(array) == 3 and array.shape[1] > 9:
        array = array.T
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise InputError(f"must hold x, y and z as (points, 3), not {array.dtype} {array.shape}")
    return array[:, :3]


def _require_axes(names: list[str]) -> None:
    if missing := [axis for axis in "xyz" if axis not in names]:
        raise InputError(f"has no {' or '.join(missing)} coordinate")


def _pcd(raw: bytes) -> np.ndarray:
    from pypcd4 import PointCloud

    file: Any = io.BytesIO(raw if b"DATA binary" in raw[:2048] else _tidy(raw))
    cloud = PointCloud.from_fileobj(file)
    _require_axes(list(cloud.fields))
    require_count("points", cloud.metadata.points, cloud.pc_data.size)
    return cloud.numpy(("x", "y", "z"))


def _mesh(raw: bytes, suffix: str) -> np.ndarray:
    import trimesh

    binary_stl = suffix == ".stl" and b"\0" in raw[:200] and json.detect_encoding(raw) != "utf-16"
    if not binary_stl and b"format binary" not in raw[:200]:
        raw = _tidy(raw)
    vertices = faces = None
    if suffix == ".ply":
        header, _, body = raw.partition(b"end_header")
        _require_axes(re.findall(r"property \w+ (\w+)", header.decode(errors="replace")))
        counts = {name: int(n) for name, n in re.findall(rb"element (\w+) (\d+)", header)}
        if b"format ascii" in header:
            require_count("rows", sum(counts.values()), body.count(b"\n") - 1)
        vertices, faces = counts[b"vertex"], counts.get(b"face", 0)
    if suffix == ".off":
        # Many ModelNet files have their counts glued to the keyword.
        rest = re.sub(rb"(?m)^#.*\n| ?#.*", b"", raw).partition(b"OFF")[2].lstrip()
        vertices, faces = map(int, rest.split(maxsplit=2)[:2])
        require_count("rows", vertices + faces, rest.count(b"\n") - 1)
        if not faces:
            return parse_points(rest.partition(b"\n")[2].decode())
        raw = b"OFF\n" + rest
    scene = trimesh.load_scene(io.BytesIO(raw), suffix[1:], process=False, skip_materials=True)
    parts = list(scene.geometry.values())
    if meshes := [part.triangles for part in parts if len(getattr(part, "faces", ()))]:
        return np.concatenate(meshes)
    if faces:
        raise InputError(f"announces {faces} faces but holds none")
    return np.concatenate([part.vertices for part in parts] or [np.empty((0, 3))])

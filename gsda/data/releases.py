"""Recognising the releases of ModelNet and ScanObjectNN, and folders of class/split/file."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import torch

from gsda.data.archives import unpack
from gsda.data.dataset import Dataset, Split, balanced_rows
from gsda.data.procedural import SHAPES, sample_shape
from gsda.data.readers import SUFFIXES, read_exactly
from gsda.geometry.clouds import to_unit_ball, upright
from gsda.runtime.progress import progress
from gsda.settings.errors import InputError, reading, unknown
from gsda.settings.jobs import DataJob

SCANOBJECTNN = "bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet"


@dataclass(frozen=True)
class Shape:
    id: str
    label: int
    read: Callable[[int], np.ndarray]  # given the number of points


@dataclass(frozen=True)
class Release:
    name: str
    classes: list[str]
    train: list[Shape]
    test: list[Shape]
    up: str = "y"


def read_dataset(job: DataJob, scratch: Path) -> Dataset:
    """The data set that `job` describes. An archive is unpacked under `scratch` for a while."""
    if job.source == "procedural":
        return _collect(_procedural(job.train_shapes or 2000, job.test_shapes or 500), job)
    source = Path(job.source)
    if source.is_dir():
        return _collect(_recognise(source, source, job.variant), job)
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as folder:
        unpack(source, Path(folder))
        return _collect(_recognise(Path(folder), source, job.variant), job)


def _collect(release: Release, job: DataJob) -> Dataset:
    def split(name: str, shapes: list[Shape], most: int | None) -> Split:
        if len(shapes) < 2:
            raise InputError(f"{job.source}: has {len(shapes)} {name} shapes")
        labels = np.array([shape.label for shape in shapes], np.int64)
        rows = balanced_rows(labels, most)
        points = np.empty((len(rows), job.points, 3), np.float32)
        for i, row in enumerate(progress(rows, f"reading {name} shapes")):
            cloud = upright(torch.from_numpy(shapes[row].read(job.points)), job.up or release.up)
            points[i] = to_unit_ball(cloud).numpy()
        return Split(points, labels[rows], [shapes[row].id for row in rows])

    if len(release.classes) < 2:
        raise InputError(f"{job.source}: has fewer than two classes")
    train = split("train", release.train, job.train_shapes)
    return Dataset(
        job.data_name or release.name,
        release.classes,
        train,
        split("test", release.test, job.test_shapes),
    )


def _procedural(*sizes: int) -> Release:
    classes = list(SHAPES)

    def shape(split: int, i: int) -> Shape:
        label, rng = i % len(classes), np.random.default_rng([split, i])
        name = classes[label]
        return Shape(f"{name}_{split}_{i}", label, lambda points: sample_shape(name, points, rng))

    train, test = ([shape(split, i) for i in range(size)] for split, size in enumerate(sizes))
    return Release("procedural shapes", classes, train, test)


def _visible(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))


def lines_of(path: Path) -> list[str]:
    with reading(path):
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def _recognise(folder: Path, source: Path, variant: str | None) -> Release:
    if any(folder.glob("training_objectdataset*.h5")):
        return _scanobjectnn(folder, variant)
    if any(folder.glob("*train*.h5")):
        return _hdf5(folder, source)
    if any(folder.glob("modelnet*_shape_names.txt")):
        return _resampled(folder, variant)
    inside = [path for path in _visible(folder) if path.is_dir()]
    if any(part.name.lower() == "train" for path in inside for part in _visible(path)):
        return _folders(inside, source)
    if (folder / "main_split").is_dir():
        return _recognise(folder / "main_split", source, variant)
    if len(inside) == 1:
        return _recognise(inside[0], source, variant)
    raise InputError(f"{source}: is no ModelNet or ScanObjectNN release, nor class/train/file")


def _title(classes: Sequence[str], otherwise: str) -> str:
    known = {"bathtub", "night_stand", "toilet"} <= set(classes) and len(classes) in (10, 40)
    return f"ModelNet{len(classes)}" if known else otherwise


def _checked(cloud: np.ndarray, points: int, path: Path) -> np.ndarray:
    """The first `points` of a cloud that is stored in a fair order."""
    if len(cloud) < points:
        raise InputError(f"{path}: has too few points: {len(cloud)}, where {points} are needed")
    return cloud[:points]


def _stored(path: Path, classes: int) -> list[Shape]:
    with reading(path), h5py.File(path) as file:
        clouds, labels = file["data"][:, :, :3].astype(np.float32), file["label"][:].reshape(-1)
        if clouds.shape[2] != 3 or len(labels) != len(clouds):
            raise InputError(f"has {len(labels)} labels for data of shape {clouds.shape}")
        if not np.isfinite(clouds).all():
            raise InputError("holds NaN or infinite coordinates")
        if (wrong := labels[~np.isin(labels, range(classes))]).size:
            raise InputError(f"label {wrong[0]} is out of range for {classes} classes")
        index = path.with_name(re.sub(r"(\d*)\.h5$", r"_\1_id2file.json", path.name))
        numbered = [f"{path.stem}_{i}" for i in range(len(clouds))]
        ids = (
            [Path(name).stem for name in json.loads(index.read_bytes())]
            if index.exists()
            else numbered
        )

        def shape(name: str, label: int, cloud: np.ndarray) -> Shape:
            return Shape(name, int(label), lambda points: _checked(cloud, points, path))

        return [shape(*row) for row in zip(ids, labels, clouds, strict=True)]


def _hdf5(folder: Path, source: Path) -> Release:
    classes = lines_of(folder / "shape_names.txt")

    def split(name: str) -> list[Shape]:
        listing = folder / f"{name}_files.txt"
        files = [p for p in _visible(folder) if p.match(f"*{name}*.h5")]
        if listing.exists():  # so that a missing file is noticed
            files = sorted(folder / Path(line).name for line in lines_of(listing))
        return [shape for path in files for shape in _stored(path, len(classes))]

    return Release(_title(classes, source.name), classes, split("train"), split("test"))


def _scanobjectnn(folder: Path, variant: str | None) -> Release:
    found = [path.stem.removeprefix("training_") for path in sorted(folder.glob("training_*.h5"))]
    variant = variant or (found[0] if len(found) == 1 else "objectdataset_augmentedrot_scale75")
    if variant not in found:
        raise unknown("variant", variant, found)
    classes = SCANOBJECTNN.split()
    train, test = (
        _stored(folder / f"{s}_{variant}.h5", len(classes)) for s in ("training", "test")
    )
    return Release(f"ScanObjectNN ({variant})", classes, train, test)


def _resampled(folder: Path, variant: str | None) -> Release:
    found = sorted(path.name.split("_")[0] for path in folder.glob("modelnet*_shape_names.txt"))
    variant = variant or found[-1]
    if variant not in found:
        raise unknown("variant", variant, found)
    classes = lines_of(folder / f"{variant}_shape_names.txt")

    def shape(name: str) -> Shape:
        kind = name.rpartition("_")[0]
        if kind not in classes:
            raise InputError(f"{folder}: the class of {name!r} is not among the shape names")
        path = folder / kind / f"{name}.txt"
        return Shape(name, classes.index(kind), lambda n: _checked(read_exactly(path), n, path))

    train, test = (
        [*map(shape, lines_of(folder / f"{variant}_{s}.txt"))] for s in ("train", "test")
    )
    return Release(_title(classes, variant), classes, train, test)


def _folders(folders: list[Path], source: Path) -> Release:
    def shape(label: int, path: Path) -> Shape:
        return Shape(f"{folders[label].name}/{path.name}", label, lambda n: read_exactly(path, n))

    def split(name: str) -> list[Shape]:
        return [
            shape(label, path)
            for label, folder in enumerate(folders)
            for part in _visible(folder)
            if part.name.lower() == name and part.is_dir()
            for path in _visible(part)
            if path.suffix.lower() in SUFFIXES
        ]

    classes, train = [folder.name for folder in folders], split("train")
    if empty := set(range(len(classes))) - {shape.label for shape in train}:
        raise InputError(f"{folders[min(empty)]}: has no readable files in a folder named train")
    modelnet = all(re.fullmatch(r"(.+)/\1_\d{4}\.off", shape.id) for shape in train)
    return Release(
        _title(classes, source.name), classes, train, split("test"), "z" if modelnet else "y"
    )

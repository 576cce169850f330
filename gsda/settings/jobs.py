"""What each job of the workflow is told: all that its result depends on, and nothing else.

Snakemake reruns a job when this description changes, and `code` makes the source a part of it.
"""

from typing import Literal

from gsda.settings.config import OwnVictim, Strict
from gsda.settings.registry import Method, Options


class Job(Strict):
    code: str = ""

    def inputs(self) -> list[str]:
        """The files of other jobs that this one reads."""
        return []


class Configured(Strict):
    """An attack, defense or training with its options."""

    name: str
    method: Method
    options: Options


class DataJob(Job):
    source: str
    points: int
    train_shapes: int | None = None
    test_shapes: int | None = None
    data_name: str | None = None
    variant: str | None = None
    up: Literal["y", "z"] | None = None
    fingerprint: str = ""  # of a user's files, which no rule makes
    receipt: str | None = None  # of the download

    def inputs(self) -> list[str]:
        return [self.receipt] if self.receipt else []


class LowpassJob(Job):
    data: str

    def inputs(self) -> list[str]:
        return [self.data]


class Model(Strict):
    """A victim, and the file of its weights after one training."""

    victim: str
    training: str
    weights: str
    width: float
    points: int
    own: OwnVictim | None = None
    guard: Configured | None = None  # a defense that is part of the model


class TrainJob(Job):
    data: str
    lowpass: str | None
    model: Model
    training: Configured
    epochs: int | None
    seed: int
    fingerprint: str = ""  # of a user's weights

    def inputs(self) -> list[str]:
        return [self.data, *filter(None, [self.lowpass])]


class RestorerJob(Job):
    data: str
    defense: Configured
    width: float
    points: int
    epochs: int
    seed: int

    def inputs(self) -> list[str]:
        return [self.data]


class Pipeline(Strict):
    """A model, perhaps behind a defense on its input."""

    model: Model
    defense: Configured | None = None
    defense_weights: str | None = None
    fingerprint: str = ""  # of a user's defense's weights

    def inputs(self) -> list[str]:
        return [self.model.weights, *filter(None, [self.defense_weights])]


class SelectJob(Job):
    data: str
    models: list[Model]
    classes: list[str]
    shapes: int
    targets: int
    seed: int

    def inputs(self) -> list[str]:
        return [self.data, *(model.weights for model in self.models)]


class Transform(Strict):
    degrees: float = 0
    scale: float = 1


class AttackSet(Strict):
    name: str
    made_on: Pipeline
    attack: Configured
    before: Transform = Transform()
    shapes: int | None = None  # just the first so many
    draws: int = 1


class AttackJob(Job):
    selection: str
    sets: list[AttackSet]
    targeted: bool
    shard: int
    shards: int
    seed: int
    cpu_batch: int | None

    def inputs(self) -> list[str]:
        return [self.selection, *(path for one in self.sets for path in one.made_on.inputs())]


class Cell(Strict):
    """One number of a table: saved clouds, or without `files` the test set, under one pipeline."""

    tested_on: Pipeline
    threat: str
    attack: str = "none"
    source: str = ""  # the victim that the attack was made on
    variant: str = "standard"
    files: tuple[str, ...] = ()
    set_name: str = ""
    after: Transform = Transform()
    measured: bool = False  # whether distortion is recorded
    shapes: int | None = None


class EvaluateJob(Job):
    experiment: str
    preset: str
    data: str
    cells: list[Cell]
    seed: int

    def inputs(self) -> list[str]:
        return [
            self.data,
            *(p for cell in self.cells for p in (*cell.files, *cell.tested_on.inputs())),
        ]


class ExamplesJob(Job):
    sets: dict[str, str]  # the first shard of each attack

    def inputs(self) -> list[str]:
        return list(self.sets.values())

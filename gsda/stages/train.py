"""Training one victim, or taking in the weights that a user brought."""

from functools import partial
from typing import Any

import torch

from gsda.data.convention import check_classes, check_convention
from gsda.data.dataset import read_header, read_split
from gsda.models.store import load_model, save_model
from gsda.runtime.batches import default_device, device_name
from gsda.runtime.job import resumable
from gsda.settings.errors import reading
from gsda.settings.jobs import TrainJob
from gsda.stages.models import untrained
from gsda.training.recipes import recipe_for
from gsda.training.victims import train_victim


def train(job: TrainJob, output: str) -> None:
    classes, own = read_header(job.data)["classes"], job.model.own
    notes: dict[str, Any] = {"settings": job.model_dump(mode="json"), "device": device_name()}
    torch.manual_seed(job.seed)
    if own and own.weights and job.model.training == "clean":
        build = partial(untrained, job.model) if ":" in own.code else None
        model: Any = load_model(own.weights, own.classes, build=build)
        with reading(own.weights):
            check_convention(own.model_dump())
            check_classes(model.classes, classes)
        save_model(model, output, classes, history=[], **notes)
        return

    def on_device(array: Any) -> torch.Tensor:
        return torch.from_numpy(array).to(default_device())

    model, split = (
        untrained(job.model, len(classes)).to(default_device()),
        read_split(job.data, "train"),
    )
    with resumable(job, output) as folder:
        history = train_victim(
            model,
            on_device(split.points),
            on_device(split.labels),
            recipe_for(own.code if own else job.model.victim, job.epochs),
            job.seed,
            show=partial(job.training.method.load(), **job.training.options),
            lowpass=on_device(read_split(job.lowpass, "train").points) if job.lowpass else None,
            state=folder / "state.safetensors",
            label=f"training {job.model.victim} ({job.model.training})",
        )
        save_model(model, output, classes, history=history, **notes)

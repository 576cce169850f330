"""Choosing the shapes and targets on which one victim is attacked."""

import numpy as np
import torch

from gsda.data.adversarial import NO_TARGET, AdversarialSet, write_sets
from gsda.data.dataset import interleaved, read_header, read_split
from gsda.models.inference import logits_of
from gsda.runtime.progress import log
from gsda.settings.errors import InputError
from gsda.settings.jobs import SelectJob
from gsda.stages.models import trained


def select(job: SelectJob, output: str) -> None:
    """Test shapes that every model classifies correctly, the classes taking turns.

    The order and each shape's targets depend on the seed alone, so victims share most attacks.
    """
    classes, test = read_header(job.data)["classes"], read_split(job.data, "test")
    listed = set(job.classes) <= set(classes) and len(job.classes) > 1
    pool = np.array([classes.index(c) for c in job.classes] if listed else range(len(classes)))
    order = interleaved(test.labels, np.random.default_rng(job.seed))
    order = order[np.isin(test.labels[order], pool)]
    candidates, name = len(order), job.models[0].victim
    for model in job.models:
        if len(order):
            logits = logits_of(trained(model, classes), torch.from_numpy(test.points[order]))
            order = order[logits.argmax(1).numpy() == test.labels[order]]
    if not len(order):
        raise InputError(f"{name} classifies no test shape correctly under every training")
    if len(order) < job.shapes:
        log.warning("%s: only %d of %d shapes can be attacked", name, len(order), candidates)
    turns = np.array(
        [(test.labels[order[:i]] == test.labels[row]).sum() for i, row in enumerate(order)]
    )
    shapes = order[np.argsort(turns, kind="stable")][: job.shapes]

    def targets_of(row: int) -> np.ndarray:
        others = np.random.default_rng([job.seed, row]).permutation(pool[pool != test.labels[row]])
        return others[: job.targets] if job.targets else np.array([NO_TARGET])

    targets = np.stack([targets_of(row) for row in shapes])
    rows = shapes.repeat(targets.shape[1])
    clean, ids = test.points[rows], [test.ids[row] for row in rows]
    chosen = AdversarialSet(clean, None, test.labels[rows], targets.flatten(), ids, classes)
    write_sets(output, {"selection": chosen}, classes)

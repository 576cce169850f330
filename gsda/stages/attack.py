"""One shard of a suite of attacks."""

import time
from pathlib import Path

import numpy as np
import torch

from gsda.attacks.runner import attack_batches, checked_goal
from gsda.data.adversarial import NO_TARGET, AdversarialSet, read_set, write_sets
from gsda.geometry.clouds import transformed
from gsda.runtime.batches import device_name
from gsda.runtime.files import atomic
from gsda.runtime.job import resumable
from gsda.runtime.progress import log
from gsda.settings.jobs import AttackJob, AttackSet
from gsda.stages.pipelines import assembled


def attack(job: AttackJob, output: str) -> None:
    selection = read_set([job.selection])
    with resumable(job, output) as folder:
        sets = {s.name: _made(job, s, selection, folder / str(i)) for i, s in enumerate(job.sets)}
        write_sets(output, sets, selection.classes)


def _rows(job: AttackJob, wanted: AttackSet, ids: list[str]) -> np.ndarray:
    """This shard's rows of the selection. A shape's targets stay together, to share its basis."""
    _, first, shape = np.unique(ids, return_index=True, return_inverse=True)
    mine = np.array_split(np.sort(first)[: wanted.shapes], job.shards)[job.shard]
    return np.flatnonzero(np.isin(first[shape], mine)) if job.targeted else mine


def _made(
    job: AttackJob, wanted: AttackSet, selection: AdversarialSet, folder: Path
) -> AdversarialSet:
    rows = _rows(job, wanted, selection.ids)
    clean = transformed(torch.from_numpy(selection.adversarial[rows]), **wanted.before.model_dump())
    labels = selection.labels[rows]
    targets = selection.targets[rows] if job.targeted else np.full_like(labels, NO_TARGET)
    saved = [dict(np.load(path)) for path in sorted(folder.glob("[0-9]*.npz"))]
    done = sum(len(batch["points"]) for batch in saved)
    label = f"{wanted.attack.name} on {wanted.made_on.model.victim} ({wanted.name})"
    if done:
        log.info("%s: resuming after %d attacks", label, done)
    if done < len(rows):
        model = assembled(wanted.made_on, selection.classes, job.seed, wanted.draws)
        goal = checked_goal(model, clean, labels, targets if job.targeted else None)
        batches = attack_batches(
            model,
            clean,
            goal,
            wanted.attack.method,
            wanted.attack.options,
            job.seed,
            job.cpu_batch,
            start=done,
            label=label,
        )
        clock = time.perf_counter()
        for points in batches:
            saved.append({"points": points.numpy(), "seconds": time.perf_counter() - clock})
            with atomic(folder / f"{len(saved):06}.npz") as scratch:
                np.savez(scratch, **saved[-1])
            clock = time.perf_counter()
    notes = {
        "attack": wanted.attack.name,
        "options": wanted.attack.options,
        "seconds": float(sum(batch["seconds"] for batch in saved)),
        "device": device_name(),
    }
    found = np.concatenate([batch["points"] for batch in saved] or [clean.numpy()])
    ids = [selection.ids[row] for row in rows]
    return AdversarialSet(found, clean.numpy(), labels, targets, ids, selection.classes, notes)

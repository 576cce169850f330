"""Training the network of DUP-Net or IF-Defense."""

import torch

from gsda.data.convention import CONVENTION
from gsda.data.dataset import read_split
from gsda.defenses.restorer import train_restorer
from gsda.models.store import write_tensors
from gsda.runtime.batches import default_device
from gsda.runtime.job import resumable
from gsda.settings.jobs import RestorerJob

_HELD_OUT = 100


def train(job: RestorerJob, output: str) -> None:
    torch.manual_seed(job.seed)
    device, method = default_device(), job.defense.method
    layout = {"width": job.width, "points": job.points}
    network = method.load()(**layout).to(device)
    train, test = (
        torch.from_numpy(read_split(job.data, s).points).to(device) for s in ("train", "test")
    )
    with resumable(job, output) as folder:
        history, errors = train_restorer(
            network,
            train,
            test[:: max(1, len(test) // _HELD_OUT)],
            job.epochs,
            job.seed,
            job.defense.options,
            state=folder / "state.safetensors",
            label=f"training {method.label}",
        )
        header = {"defense": method.code, "layout": layout, "history": history, "errors": errors}
        write_tensors(output, network.state_dict(), header | CONVENTION)

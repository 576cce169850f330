"""The low-pass version of a run's data."""

from dataclasses import replace

import numpy as np
import torch

from gsda.data.dataset import Dataset, Split, read_header, read_split
from gsda.runtime.batches import default_device
from gsda.runtime.progress import progress
from gsda.settings.jobs import LowpassJob
from gsda.spectral import lowpass


def filter_data(job: LowpassJob, output: str) -> None:
    def filtered(name: str) -> Split:
        split = read_split(job.data, name)
        parts = progress(torch.from_numpy(split.points).split(128), f"low-pass of {name} shapes")
        clouds = [lowpass(part.to(default_device())).cpu().numpy() for part in parts]
        return replace(split, points=np.concatenate(clouds))

    header = read_header(job.data)
    Dataset(header["dataset"], header["classes"], filtered("train"), filtered("test")).save(output)

"""Reading the data into a run."""

from pathlib import Path

from gsda.data.releases import read_dataset
from gsda.settings.jobs import DataJob


def prepare(job: DataJob, output: str) -> None:
    read_dataset(job, scratch=Path(output).parent).save(output)

"""The frame around a job of the workflow: its log, its card, its errors and its resume state."""

import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from gsda.runtime.files import PathLike, sha256
from gsda.runtime.machine import collect_less, own_card
from gsda.runtime.progress import log
from gsda.settings.errors import InputError
from gsda.settings.fingerprint import digest
from gsda.settings.jobs import Job


@contextmanager
def running(log_file: PathLike, *, gpu: bool = False) -> Iterator[None]:
    """Log to `log_file` and the terminal, and end on a user's mistake with just its message."""
    collect_less()
    log.setLevel(logging.INFO)
    log.addHandler(logging.FileHandler(log_file, encoding="utf-8"))
    log.addHandler(logging.StreamHandler())
    sys.path.append(str(Path.cwd()))  # where a user's own modules lie
    try:
        with own_card() if gpu else nullcontext():
            yield
    except InputError as error:
        log.error("InputError: %s", error)
        sys.exit(1)
    except Exception:
        log.exception("The job failed.")
        sys.exit(1)


@contextmanager
def resumable(job: Job, output: PathLike) -> Iterator[Path]:
    """A folder for partial work that outlives a killed job and goes when the job succeeds.

    Snakemake deletes declared outputs before a rerun, so it is not one. Its name covers the job's
    settings, code and inputs, so what another job left there is never taken up.
    """
    output = Path(output)
    key = digest(job.model_dump_json(), *map(sha256, sorted(set(job.inputs()))))
    folder = output.with_name(f".resume-{output.name}") / key
    folder.mkdir(parents=True, exist_ok=True)
    yield folder
    shutil.rmtree(folder.parent)

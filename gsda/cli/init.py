"""gsda init"""

import shlex
import shutil
from argparse import Namespace
from pathlib import Path

from gsda.settings.errors import InputError

PARTS = (
    "Snakefile",
    "config.yaml",
    "envs",
    "profiles",
    "report/templates",
    "results/published",
    "rules",
    "scripts",
)


def run(options: Namespace) -> None:
    package = Path(__file__).parents[1]
    # A wheel carries the workflow inside the package; a checkout has it alongside.
    source = package / "study" if (package / "study").is_dir() else package.parent
    if taken := [part for part in PARTS if (options.folder / part).exists()]:
        raise InputError(
            f"{options.folder / taken[0]}: exists already, and nothing is written over"
        )
    options.folder.mkdir(parents=True, exist_ok=True)
    for part in PARTS:
        if (source / part).is_dir():
            shutil.copytree(
                source / part, options.folder / part, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(source / part, options.folder / part)
    print(f"Next: cd {shlex.quote(str(options.folder))} && snakemake --cores 8 report")

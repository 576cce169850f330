from pathlib import Path

from gsda.runtime.job import running
from gsda.stages.publish import publish

with running(snakemake.log[0]):
    publish(snakemake.input.records, snakemake.input.provenance, Path("results/published"))

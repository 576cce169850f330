from pathlib import Path

from gsda.runtime.job import running

with running(snakemake.log[0]):
    from gsda.stages.publish import publish

    publish(snakemake.input.records, snakemake.input.provenance, Path("results/published"))

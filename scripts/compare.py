from pathlib import Path

from gsda.runtime.job import running

with running(snakemake.log[0]):
    from gsda.stages.publish import compare

    print(compare(snakemake.input, Path("results/published"), snakemake.params.table))

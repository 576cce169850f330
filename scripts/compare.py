from pathlib import Path

from gsda.runtime.job import running
from gsda.stages.publish import compare

with running(snakemake.log[0]):
    print(compare(snakemake.input, Path("results/published"), snakemake.params.table))

from pathlib import Path

from gsda.reporting.render import compile_pdf
from gsda.runtime.job import running

with running(snakemake.log[0]):
    compile_pdf(Path(snakemake.output[0]).parent)

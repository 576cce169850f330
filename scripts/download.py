from pathlib import Path

from gsda.data.archives import download
from gsda.runtime.job import running

with running(snakemake.log[0]):
    download(snakemake.params.mirrors, snakemake.params.sha256, Path(snakemake.params.path))

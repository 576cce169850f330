import json

from gsda.runtime.job import running
from gsda.stages.provenance import describe

with running(snakemake.log[0]):
    describe(json.loads(snakemake.params.study), **snakemake.input, output=snakemake.output[0])

import json

from gsda.runtime.job import running

with running(snakemake.log[0]):
    from gsda.stages.provenance import describe

    describe(json.loads(snakemake.params.study), **snakemake.input, output=snakemake.output[0])

from gsda.runtime.job import running
from gsda.settings.jobs import ExamplesJob
from gsda.stages.examples import collect

with running(snakemake.log[0]):
    collect(ExamplesJob.model_validate_json(snakemake.params.job), snakemake.output[0])

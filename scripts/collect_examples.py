from gsda.runtime.job import running
from gsda.settings.jobs import ExamplesJob

with running(snakemake.log[0]):
    from gsda.stages.examples import collect

    collect(ExamplesJob.model_validate_json(snakemake.params.job), snakemake.output[0])

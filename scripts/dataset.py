from gsda.runtime.job import running
from gsda.settings.jobs import DataJob

with running(snakemake.log[0]):
    from gsda.stages.data import prepare

    prepare(DataJob.model_validate_json(snakemake.params.job), snakemake.output[0])

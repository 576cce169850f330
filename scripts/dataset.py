from gsda.runtime.job import running
from gsda.settings.jobs import DataJob
from gsda.stages.data import prepare

with running(snakemake.log[0]):
    prepare(DataJob.model_validate_json(snakemake.params.job), snakemake.output[0])

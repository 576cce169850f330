from gsda.runtime.job import running
from gsda.settings.jobs import EvaluateJob
from gsda.stages.evaluate import evaluate

with running(snakemake.log[0], gpu=True):
    evaluate(EvaluateJob.model_validate_json(snakemake.params.job), snakemake.output[0])

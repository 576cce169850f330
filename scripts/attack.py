from gsda.runtime.job import running
from gsda.settings.jobs import AttackJob
from gsda.stages.attack import attack

with running(snakemake.log[0], gpu=True):
    attack(AttackJob.model_validate_json(snakemake.params.job), snakemake.output[0])

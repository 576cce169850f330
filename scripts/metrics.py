from gsda.runtime.job import running
from gsda.stages.report import metrics

with running(snakemake.log[0]):
    metrics(snakemake.input, snakemake.output[0])

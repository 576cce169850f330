from gsda.runtime.job import running
from gsda.stages.report import figure

with running(snakemake.log[0]):
    figure(snakemake.wildcards.figure, snakemake.input, snakemake.output)

from gsda.runtime.job import running
from gsda.stages.report import table

with running(snakemake.log[0]):
    given, params = snakemake.input, snakemake.params
    table(snakemake.wildcards.table, given.records, given.provenance, params.templates, params.folder)

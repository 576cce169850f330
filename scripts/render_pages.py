from gsda.runtime.job import running
from gsda.stages.report import pages

with running(snakemake.log[0]):
    given, params = snakemake.input, snakemake.params
    shown = given.examples, given.tables, given.figures
    pages(given.records, given.provenance, *shown, params.templates, params.folder)

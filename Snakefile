# GSDA++, from data to tables: snakemake --cores 8 report

from snakemake.utils import min_version

min_version("9.27")


configfile: "config.yaml"


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/train.smk"
include: "rules/defend.smk"
include: "rules/attack.smk"
include: "rules/aggregate.smk"
include: "rules/report.smk"
include: "rules/publish.smk"


rule report:
    """Every table and figure, index.html, and report.pdf where pdflatex exists."""
    default_target: True
    input:
        f"{RESULTS}/metrics.csv",
        f"{REPORT}/index.html",
        f"{REPORT}/report.pdf" if shutil.which("pdflatex") else f"{REPORT}/report.tex",
    localrule: True


onsuccess:
    if set(workflow.dag_settings.targets) != {"published"}:
        print_summary()

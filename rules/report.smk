rule render_table:
    """One table, as a booktabs fragment and as text."""
    input:
        records=lambda wildcards: get_records(TABLES[wildcards.table]),
        provenance=PROVENANCE,
        template=get_templates("table.tex.j2"),
    output:
        report(f"{REPORT}/{{table}}.tex", category="Tables"),
        f"{REPORT}/{{table}}.txt",
    log:
        f"{LOGS}/report/{{table}}.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        hardware_cores=1,
    params:
        code=REPORTING_CODE,
        templates=lambda wildcards: TEMPLATES,
        folder=lambda wildcards, output: os.path.dirname(output[0]),
    script:
        "../scripts/render_table.py"


rule render_figure:
    """One figure, as PDF and PNG."""
    input:
        lambda wildcards: get_records(FIGURES[wildcards.figure]),
    output:
        f"{REPORT}/{{figure}}.pdf",
        report(f"{REPORT}/{{figure}}.png", category="Figures"),
    log:
        f"{LOGS}/report/{{figure}}.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        hardware_cores=1,
    params:
        code=REPORTING_CODE,
    script:
        "../scripts/render_figure.py"


rule render_pages:
    """report.tex and the self-contained index.html."""
    input:
        records=records_of(study, EXPERIMENTS),
        provenance=PROVENANCE,
        examples=get_records(["examples"]) * ("examples" in get_shown(FIGURES)),
        tables=[f"{REPORT}/{name}.tex" for name in get_shown(TABLES)],
        figures=[f"{REPORT}/{name}.png" for name in get_shown(FIGURES)],
        templates=get_templates("report.tex.j2", "index.html.j2", "viewer.js"),
    output:
        f"{REPORT}/report.tex",
        f"{REPORT}/index.html",
    log:
        f"{LOGS}/report/pages.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        hardware_cores=1,
    params:
        code=REPORTING_CODE,
        templates=lambda wildcards: TEMPLATES,
        folder=lambda wildcards, output: os.path.dirname(output[0]),
    script:
        "../scripts/render_pages.py"


rule compile_pdf:
    """report.pdf, by pdflatex."""
    input:
        f"{REPORT}/report.tex",
        [f"{REPORT}/{name}.tex" for name in get_shown(TABLES)],
        [f"{REPORT}/{name}.pdf" for name in get_shown(FIGURES)],
    output:
        f"{REPORT}/report.pdf",
    log:
        f"{LOGS}/report/pdf.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        hardware_cores=1,
    script:
        "../scripts/compile_pdf.py"


# Each table and figure is a target: table7, transfer, figure_energy, ...
for name, files in get_targets().items():

    rule:
        name:
            name
        input:
            files,
        localrule: True

rule select_shapes:
    """The shapes and targets on which a victim is attacked."""
    input:
        get_inputs("select"),
    output:
        f"{VICTIM}/selection.h5",
    log:
        f"{LOGS}/select/{{victim}}.seed{{seed}}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        hardware_cores=get_threads,
        gpu=1,
    params:
        job=get_description("select"),
    script:
        "../scripts/select_shapes.py"


rule attack:
    """One shard of a suite of adversarial sets."""
    input:
        get_inputs("attack"),
    output:
        f"{VICTIM}/{{attack}}/{{suite}}-{{shard}}.h5",
    log:
        f"{LOGS}/attack/{{victim}}.{{attack}}.{{suite}}-{{shard}}.seed{{seed}}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        hardware_cores=get_threads,
        gpu=1,
    params:
        job=get_description("attack"),
    script:
        "../scripts/attack.py"

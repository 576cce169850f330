rule train_defense:
    """The network of DUP-Net or IF-Defense."""
    input:
        get_inputs("restorer"),
    output:
        f"{RESULTS}/seed{{seed}}/{{defense}}.safetensors",
    log:
        f"{LOGS}/train/{{defense}}.seed{{seed}}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        hardware_cores=get_threads,
        gpu=1,
    params:
        job=get_description("restorer"),
    script:
        "../scripts/train_defense.py"

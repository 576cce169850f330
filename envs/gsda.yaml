# What the jobs need under `--sdm conda`. gsda itself is pure Python, and Snakemake lends it to
# them from its own environment.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.12
  - filelock>=3.12
  - h5py>=3.10
  - jinja2>=3.1
  - matplotlib-base>=3.8
  - numba>=0.60
  - numpy>=2.0
  - pandas>=2.2
  - pooch>=1.8
  - pydantic>=2.7
  - pytorch>=2.11
  - safetensors>=0.4
  - scipy>=1.15
  - threadpoolctl>=3.5
  - tqdm>=4.66
  - trimesh>=4.4
  - pip
  - pip:
      - pypcd4>=1.2

# Loaded for every run, also beside --profile, so nothing about resources belongs here.
rerun-incomplete: true

"""Typed settings, the registry of names and the plan of a study. Never imports torch."""

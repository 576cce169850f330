"""Saved clouds in, records out."""

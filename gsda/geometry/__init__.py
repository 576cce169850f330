"""Distances, normals, rigid transforms and random draws for batches of clouds."""

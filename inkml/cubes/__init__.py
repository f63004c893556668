"""Describing, comparing and deciding, for hyperspectral cubes."""

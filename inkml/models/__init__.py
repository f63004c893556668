"""Pair models and their weights files."""

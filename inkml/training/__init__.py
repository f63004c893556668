"""Fitting pair models with Lightning."""

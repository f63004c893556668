"""Simulated inks, handwriting, forms and captures."""

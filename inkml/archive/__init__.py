"""Scoring many files."""

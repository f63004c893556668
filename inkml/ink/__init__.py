"""Pixels to masks, lines, words and features."""

"""Finding the writing: the sheet, and its pieces, words and lines."""

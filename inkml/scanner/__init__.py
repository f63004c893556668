"""The scan path, and the public calls."""

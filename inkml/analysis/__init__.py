"""One page to one finding."""

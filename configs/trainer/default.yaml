# Full precision, with no early stopping.
{}

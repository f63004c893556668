# Leaves out every document that has a held-out writer.
kind: unseen_writers

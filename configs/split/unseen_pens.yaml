# Leaves out every document that has a held-out pen.
kind: unseen_pens

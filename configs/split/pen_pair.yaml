# Leaves out the documents written with only the held-out pens.
kind: pen_pair

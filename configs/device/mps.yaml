kind: mps

patience: 3

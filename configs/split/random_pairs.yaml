# Ten folds of pairs. Their words also occur in training.
kind: random_pairs

# No test pairs: for training the model that you will use.
kind: all

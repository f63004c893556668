# Curves, hyperparameters, ROC and embeddings under tensorboard/. Any other logger: logger._target_=package.Class
{}

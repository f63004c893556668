# Stops all members together, and keeps their last weights; trainer=early_stopping keeps the best of each.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: validation/loss

# Also keeps the checkpoint with the lowest validation loss.
best_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: validation/loss
  filename: best

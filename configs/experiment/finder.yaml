# @package _global_
# Train the handwriting finder in place of a pair model.
protocol: finder

hydra:
  sweeper:
    metric: f1

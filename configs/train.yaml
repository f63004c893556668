defaults:
  - schema
  - data: idrbt
  - split: all
  - model: default
  - trainer: default
  - device: auto
  - logger: tensorboard
  - callbacks: default
  - _self_
  - experiment: null
  - override hydra/sweeper: grid

hydra:
  job:
    name: train
  run:
    dir: outputs/train/${now:%Y-%m-%d_%H-%M-%S.%f}
  sweep:
    dir: outputs/train/${now:%Y-%m-%d_%H-%M-%S.%f}_sweep

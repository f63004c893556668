defaults:
  - schema
  - data: idrbt
  - split: unseen_pens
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
    name: evaluate
  run:
    dir: outputs/evaluate/${now:%Y-%m-%d_%H-%M-%S.%f}
  sweep:
    dir: outputs/evaluate/${now:%Y-%m-%d_%H-%M-%S.%f}_sweep

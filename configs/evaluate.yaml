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
  output_subdir: null  # inkml writes .hydra/ itself, once it knows that the folder is not another run's
  job:
    name: evaluate
  run:
    dir: outputs/evaluate/${now:%Y-%m-%d_%H-%M-%S.%f}
  sweep:
    dir: outputs/evaluate/${now:%Y-%m-%d_%H-%M-%S.%f}_sweep

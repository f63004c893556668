# @package _global_
# Tables 1 and 2 of Dansena et al., under both pen splits.
defaults:
  - override /model: paper_mlp

protocol: dansena2017
split:
  validation: pairs
  inner_folds: 10

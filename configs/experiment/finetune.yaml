# @package _global_
# Adapt the shipped encoder to your scanner and pens.
defaults:
  - override /data: words

model:
  init: default
  steps: 500
  learning_rate: 0.002

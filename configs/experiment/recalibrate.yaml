# @package _global_
# Keep the shipped encoder, and fit only its likelihood ratios to your words.
defaults:
  - override /data: words

model:
  init: default
  steps: 0

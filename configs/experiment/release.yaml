# @package _global_
# The shipped weights: every pair trains.
split:
  validation: none

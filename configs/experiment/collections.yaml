# @package _global_
# Whole pages from other scanners and phones, one row a collection, none of it seen in training.
protocol: collections
collections:
  # The pages that the method was designed on.
  development: 'cvl/000[1-4]|(cinnamon|kalapa)/\d*[02468]\.|hajek/(page02|text2)|typed/'

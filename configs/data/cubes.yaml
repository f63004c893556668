# @package _global_
# Luo et al.'s experiment on your own cubes, listed in a CSV with cube,mask: data.path=cubes.csv
defaults:
  - words_schema@data

protocol: luo2015
cubes:
  sources: [masks]
  masks: ${data.path}

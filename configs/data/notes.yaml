# @package _global_
# Luo et al.'s experiment on your own cubes, listed in a CSV with cube,pen,writer: data.path=notes.csv
defaults:
  - words_schema@data

protocol: luo2015
cubes:
  sources: [notes]
  notes: ${data.path}

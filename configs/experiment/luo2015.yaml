# @package _global_
# Figures 1 to 6 of Luo et al., on each of cubes.sources.
protocol: luo2015

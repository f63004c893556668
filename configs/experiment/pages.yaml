# @package _global_
# Whole pages with no boxes, and the single-ink and single-addition pages derived from them.
protocol: pages
checks:
  development_folds: [1-5, 2-3, 2-6, 3-5, 3-6, 4-7, 5-7, 6-7, 8-9, 8-13, 9-10, 9-14, 10-11, 10-12, 11-12, 11-14]

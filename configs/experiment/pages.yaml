# @package _global_
# Whole pages with no boxes, and the single-ink and single-addition pages derived from them.
protocol: pages

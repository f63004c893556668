# @package _global_
# The figures of the model card: unseen pens, then the same test words under other captures.
checks:
  development_folds: [1-5, 2-3, 2-6, 3-6, 4-7, 5-7, 6-7, 8-9, 8-13, 9-14, 10-11, 10-12, 11-12, 11-14]
  degradations:
    [jpeg85, darker, brighter, warmer, cooler, dpi200, dpi600, turned, jpeg75, jpeg50, jpeg30, jpeg15, dpi150, dpi100, grey, bitonal]

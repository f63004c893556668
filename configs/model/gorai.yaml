# Histogram matching after Gorai et al.
defaults: [gorai_schema]

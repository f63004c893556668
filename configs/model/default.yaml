# The ink encoder.
defaults: [default_schema]

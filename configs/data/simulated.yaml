# Simulated scans in ten inks.
defaults: [simulated_schema]

# Curves in csv/NAME/version_N/metrics.csv.
_target_: pytorch_lightning.loggers.CSVLogger

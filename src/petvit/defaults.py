"""Defaults that the command line shows before anything heavy is imported."""

HORIZON_MONTHS = 36.0
TOLERANCE_MONTHS = 3.0

"""Tables and scans become one checked `Cohort`."""

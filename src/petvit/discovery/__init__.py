"""A folder of scans and some tables become a cohort, and a list of all that was left out."""

"""A `Scan` becomes a checked, scaled volume in MNI space."""

"""PET with known truth: a head, tracer uptake painted on it, and a scanner."""

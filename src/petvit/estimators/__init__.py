"""The ELM, the classifiers scored beside it, and their calibration."""

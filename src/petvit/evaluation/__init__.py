"""Folds by person, and metrics with their uncertainty."""

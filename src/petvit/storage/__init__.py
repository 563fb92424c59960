"""Atomic writes, output folders, the cache and tables."""

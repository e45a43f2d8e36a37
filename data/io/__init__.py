"""Paths, files, archives, their limits, and the cache."""

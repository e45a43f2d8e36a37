"""Data for embedders: texts that belong together, and test sets for search."""

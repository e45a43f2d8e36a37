"""Trained vectors for words, sentences and documents, and the files that other tools keep them in."""

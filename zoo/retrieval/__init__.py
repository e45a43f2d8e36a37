"""Searching a corpus with any model that embeds text."""

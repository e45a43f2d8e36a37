"""The steps of word and document vectors."""

"""Each task turns one family of recipes, with its data, into a job for the training loop.

Its `prepare(recipe, data, valid, resumed)` gets the run folder as `resumed` when a run resumes, and None for a new run.
"""

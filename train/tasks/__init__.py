"""Each module turns one family of recipes, with its data, into a job for the loop.

Its `prepare(recipe, data, valid, resumed)` is given the run's folder as `resumed` if the run is not new.
"""

"""Records to token arrays: pairs, windows, masks and spans."""

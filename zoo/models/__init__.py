"""One architecture a file, to be read beside its paper."""

"""Token arrays to batches, as a pure function of the seed and the step."""

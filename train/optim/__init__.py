"""Optimizers, learning-rate schedules and the default batch size."""

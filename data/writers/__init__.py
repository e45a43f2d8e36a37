"""Writing a table back, with a model's results in new columns."""

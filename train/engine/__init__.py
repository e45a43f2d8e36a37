"""The training loop and its steps. Nothing here knows a model."""

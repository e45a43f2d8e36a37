"""The commands that use a trained model. tyro makes flags of their parameters; jax is imported only once one runs."""

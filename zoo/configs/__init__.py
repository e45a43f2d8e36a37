"""Each family's settings. They live apart from the models so that reading them imports no jax."""

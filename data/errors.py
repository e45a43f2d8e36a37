class UserError(ValueError):
    """A mistake in a file or a setting. The command line prints its message alone, and exits with status 2."""

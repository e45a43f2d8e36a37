"""Range checks for the settings of configs and recipes."""


class SettingError(ValueError):
    """A value that a setting cannot take."""


def require_positive(config: object, *names: str) -> None:
    for name in names:
        if (value := getattr(config, name)) is not None and not 0 < value < float("inf"):
            raise SettingError(f"{name} must be a positive number, not {value}")


def require_not_negative(config: object, *names: str, below: float = float("inf")) -> None:
    for name in names:
        if not 0 <= (value := getattr(config, name)) < below:
            bound = f" and below {below}" if below < float("inf") else ""
            raise SettingError(f"{name} must be at least 0{bound}, not {value}")


def require_sizes(config: object, *names: str) -> None:
    """It also makes each a tuple, since JSON gives lists and a config must hash."""
    for name in names:
        object.__setattr__(config, name, sizes := tuple(getattr(config, name)))
        if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
            raise SettingError(f"{name} must be one or more positive whole numbers, not {sizes}")

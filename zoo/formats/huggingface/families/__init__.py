"""One file for each family of checkpoints. Every file here is imported, so a new one needs no other change."""

import pkgutil
from importlib import import_module

for _file in pkgutil.iter_modules(__path__):
    import_module(f".{_file.name}", __name__)

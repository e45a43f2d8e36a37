"""The `mesh` setting."""

import re

from .checks import SettingError

MESH_AXES = "data", "fsdp", "tensor"


def parse_mesh(setting: str) -> dict[str, int | None]:
    """`fsdp,tensor=4` gives `{"fsdp": None, "tensor": 4}`."""
    parts = [re.fullmatch(rf"\s*({'|'.join(MESH_AXES)})\s*(?:=\s*([1-9]\d*)\s*)?", part) for part in setting.split(",")]
    sizes = {part[1]: int(part[2]) if part[2] else None for part in parts if part}
    if len(sizes) < len(parts) or list(sizes.values()).count(None) > 1:
        raise SettingError(
            f"mesh must name data, fsdp or tensor, all but one with a size, as in fsdp,tensor=4; not {setting!r}"
        )
    return sizes

"""Settings of the captioners, and of their image encoders."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from .checks import SettingError, require_positive, require_sizes
from .recurrent import RecurrentConfig, Score
from .transformer import StackConfig


@dataclass(frozen=True, kw_only=True)
class ResNetConfig:
    depths: tuple[int, ...] = (3, 4, 6, 3)
    """Blocks in each stage."""
    widths: tuple[int, ...] = (256, 512, 1024, 2048)
    stem: int = 64
    bottleneck: bool = True
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    """Of red, green and blue, from 0 to 1, in the images that it was trained on."""
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        require_positive(self, "stem")
        require_sizes(self, "depths", "widths")
        for name in "mean", "deviation":
            object.__setattr__(self, name, tuple(getattr(self, name)))


@dataclass(frozen=True, kw_only=True)
class ViTConfig(StackConfig):
    dim: int = 768
    heads: int = 12
    layers: int = 12
    dropout: float = 0.0
    patch: int = 16
    """Pixels along each side of a patch."""
    grid: int = 14
    """Patches along each side of the images that its positions were learned for."""
    layer_scale: bool = False
    """Multiply each branch's output by a learned vector, as DINOv2 does."""
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    """Of red, green and blue, from 0 to 1, in the images that it was trained on."""
    deviation: tuple[float, ...] = (0.5, 0.5, 0.5)
    image_size: int = 224
    """Pixels along each side of the square that an image becomes, unless a captioner has its own."""
    resample: Literal["bilinear", "bicubic"] = "bilinear"
    crop: float | None = None
    """Keep a central square with this fraction of the shorter side. By default the whole image is stretched."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "patch", "grid", "crop")
        if not self.patch <= self.image_size <= 1024:
            raise SettingError(f"image_size must be from {self.patch} to 1024, not {self.image_size}")
        if self.crop and self.crop > 1:
            raise SettingError(f"crop must be at most 1, not {self.crop}")
        for name in "mean", "deviation":
            object.__setattr__(self, name, tuple(getattr(self, name)))


@dataclass(frozen=True, kw_only=True)
class CaptionConfig(RecurrentConfig):
    image_size: int = 224
    """Images are resized to a square of this many pixels a side."""
    max_length: int = 64
    """The maximum length of a caption in tokens, the end token included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "image_size", "max_length")
        if self.image_size % 32 or self.image_size > 1024:
            raise SettingError(f"image_size must be a multiple of 32, up to 1024, not {self.image_size}")


@dataclass(frozen=True, kw_only=True)
class ShowTellConfig(CaptionConfig):
    hidden: int = 384


@dataclass(frozen=True, kw_only=True)
class ShowAttendTellConfig(CaptionConfig):
    attends: ClassVar[bool] = True

    hidden: int = 256
    score: Score = "additive"
    """How attention compares the decoder's state with each region of the image."""
    attention: Literal["soft", "hard"] = "soft"
    """Take the weighted mean of all regions, or choose one."""

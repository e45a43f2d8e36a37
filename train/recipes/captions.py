"""Image captioning."""

from dataclasses import dataclass, field

from ...zoo.configs.captioning import CaptionConfig, ShowAttendTellConfig, ShowTellConfig
from ...zoo.configs.checks import SettingError, require_not_negative
from .base import NetworkRecipe
from .text import Tokens

SMALL = "small"


@dataclass(frozen=True, kw_only=True)
class CaptionRecipe(NetworkRecipe):
    expects = "CAPTIONS IMAGES: a Flickr, COCO or CSV file, and folders or archives"
    task = "captioning"
    default_epochs = 4

    model: CaptionConfig
    vocab: Tokens = field(default_factory=lambda: Tokens(size=3000))
    encoder: str = "microsoft/resnet-50"
    """The Hugging Face name or folder of a ResNet, a ViT or a DINOv2; or `small`, a CNN that trains from scratch."""
    tune_encoder: bool = False
    """Also fine-tune the encoder, at a low learning rate. Otherwise its features are computed once, and cached."""
    label_smoothing: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "label_smoothing", below=1)
        if self.tune_encoder and self.encoder == SMALL:
            raise SettingError("tune_encoder is for a ResNet or a ViT; the small encoder always trains")

    @property
    def cpu_batch_tokens(self) -> int:  # type: ignore[override]
        return 256 if self.tune_encoder else 2048  # Fine-tuning an encoder takes much memory.


@dataclass(frozen=True, kw_only=True)
class ShowTellRecipe(CaptionRecipe):
    """Captions from one vector of the image. Trains for 4 epochs, and at least 400 steps."""

    paper = "Vinyals et al. 2015"

    model: ShowTellConfig = field(default_factory=ShowTellConfig)


@dataclass(frozen=True, kw_only=True)
class ShowAttendTellRecipe(CaptionRecipe):
    """Captions with attention over the image. Trains for 4 epochs, and at least 400 steps."""

    paper = "Xu et al. 2015"

    model: ShowAttendTellConfig = field(default_factory=ShowAttendTellConfig)
    doubly_stochastic: float = 0.2
    """The weight of the penalty that spreads attention evenly over the image, across a caption."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "doubly_stochastic")

"""`load`: from a run folder, a Hugging Face checkpoint or a vector file to a pipeline.

Networks are imported only when one is opened, so that word vectors never wait for jax.
"""

import os
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast, get_args

from ..data.errors import UserError
from ..data.io.paths import as_path
from ..data.types import Json, PathLike
from .abilities import Pipeline, Precision
from .formats import run_folder
from .formats.checkpoints import find_checkpoint, read_checkpoint
from .formats.saved_run import SavedRun
from .formats.vector_files.files import read_vectors
from .vectors.subwords import SubwordVectors
from .vectors.words import WordVectors

if TYPE_CHECKING:
    import flax.linen as nn
    from jaxtyping import PyTree

    from .formats.huggingface.checkpoint import SizeCheck
    from .pipelines.any_pipeline import AnyPipeline
    from .pipelines.network import Network

# OWNER/NAME, or one of the old names that have no owner; and perhaps @REVISION.
_HUB_NAME = r"(\w[\w.-]*/\w[\w.-]*|(distil)?(gpt2|(bert|roberta)-(base|large))[\w.-]*)(@\w[\w./-]*)?"
_PATH_LIKE = r"^runs/|\.(txt|vec|bin|gz|xz|bz2|zst|json)$"
_WITHOUT_JAX: dict[str, type[Pipeline]] = {"skipgram": WordVectors, "cbow": WordVectors, "fasttext": SubwordVectors}


def load(
    model: PathLike,
    checkpoint: run_folder.Checkpoint = "best",
    *,
    encoding: str = "utf-8",
    precision: Precision = "float32",
    mesh: str | None = None,
) -> "AnyPipeline":
    """Open a run folder, a Hugging Face model or adapter, or a word-vector file whose words are in `encoding`.

    `precision` is that of a network's matrix products. With a `mesh`, such as `tensor` or `data,tensor=2`, the
    weights go straight to all devices. The result has only the methods that suit its model.
    """
    if precision not in get_args(Precision.__value__):
        raise UserError(f"precision must be float32, bfloat16 or int8, not {precision!r}")
    loaded = open_on_host(model, checkpoint, encoding, partial(_require_room, precision, mesh))
    loaded.to_devices(precision, mesh)
    return cast("AnyPipeline", loaded)


def open_on_host(
    model: PathLike,
    checkpoint: run_folder.Checkpoint = "best",
    encoding: str = "utf-8",
    check_size: "SizeCheck | None" = None,
) -> Pipeline:
    """`load`, but a network cannot run yet. A Hugging Face checkpoint's weights are read only when they are used."""
    if (path := as_path(model)).is_file():
        file = read_vectors(path, encoding)
        return (SubwordVectors if file.ngrams else WordVectors).from_file(file)
    if is_hub_model(model):
        return _open_checkpoint(os.fspath(model), check_size)
    try:
        return _open_run(path, checkpoint, check_size)
    except UserError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f"{path} is damaged: its files are not as lexax writes them ({error!r:.200})") from error


def is_hub_model(model: PathLike) -> bool:
    """Whether it is a folder of transformers or PEFT, or a hub name. A likely mistyped path is never looked up."""
    if (path := as_path(model)).exists():
        config = path / run_folder.CONFIG
        is_model = config.is_file() and b'"model_type"' in config.read_bytes()
        return (is_model or (path / "adapter_config.json").is_file()) and not run_folder.is_run(path)
    named = isinstance(model, str) and re.fullmatch(_HUB_NAME, model, re.ASCII)
    return bool(named) and not Path(path.parts[0]).exists() and not re.search(_PATH_LIKE, os.fspath(model))


def _require_room(precision: Precision, mesh: str | None, module: "nn.Module", params: "PyTree") -> None:
    import jax

    from .pipelines.capacity import require_room_to_run
    from .pipelines.meshes import make_mesh

    require_room_to_run(module, params, precision, make_mesh(mesh, jax.devices()) if mesh else None)


def _open_checkpoint(name: str, check_size: "SizeCheck | None") -> "Network":
    from .architectures import pipeline_for
    from .formats.huggingface.checkpoint import open_checkpoint
    from .pipelines.image_encoder import ImageEncoder
    from .pipelines.network import Network, left_on_host

    with open_checkpoint(name, check_size) as checkpoint, left_on_host():
        pipeline = ImageEncoder if checkpoint.family.takes_images else pipeline_for(checkpoint.module)
        assert issubclass(pipeline, Network)
        loaded = pipeline.from_checkpoint(checkpoint)
    loaded.revision, loaded.origin = checkpoint.revision, checkpoint.origin
    return loaded


def _open_run(path: Path, checkpoint: run_folder.Checkpoint, check_size: "SizeCheck | None") -> Pipeline:
    config = run_folder.read_config(path)
    variables, calibration = read_checkpoint(find_checkpoint(path, checkpoint))
    if (record := config.get("model")) is None:
        raise UserError(f"{path} holds a module of your own; open its variables with zoo.load_variables")
    if vectors := _WITHOUT_JAX.get(record["architecture"]):
        loaded = vectors.from_run(SavedRun(path, record, variables["params"], partial(_module, record)))
    else:
        loaded = _open_with_jax(path, config, variables, calibration, check_size)
    loaded.fields = config.get("fields", ())
    return loaded


def _open_with_jax(
    path: Path,
    config: dict[str, Json],
    variables: "dict[str, PyTree]",
    calibration: Json,
    check_size: "SizeCheck | None",
) -> Pipeline:
    from .adapters import Adapter, frozen_layers, merged_on_host
    from .architectures import pipeline_for
    from .pipelines.network import Network, left_on_host

    trained, frozen, lora = variables["params"], variables.get("frozen"), config.get("lora", {"scale": 1.0})
    if base := lora.get("base"):
        frozen = frozen_layers(open_base(path, base, check_size), config["chosen"]["new_layers"])
    params = merged_on_host(frozen, trained, lora["scale"]) if frozen else trained
    run = SavedRun(path, config["model"], params, partial(_module, config["model"]), calibration)
    if not issubclass(pipeline := pipeline_for(run.module), Network):
        return pipeline.from_run(run)
    if check_size:
        check_size(run.module, params)
    with left_on_host():
        loaded = pipeline.from_run(run)
    if base:
        loaded.adapter = Adapter(base["name"], trained, lora["scale"])
    return loaded


def open_base(run: Path, base: dict[str, str], check_size: "SizeCheck | None" = None) -> "PyTree":
    """The parameters of the checkpoint that a LoRA run names, once its weights are known to be unchanged."""
    from .formats.huggingface.files import weights_digest

    advice = f"If it has moved, change lora.base.name in {run / run_folder.CONFIG}"
    try:
        model = _open_checkpoint(base["name"], check_size)
    except UserError as error:
        found = Path(base["name"]).exists() or not Path(base["name"]).is_absolute()
        problem = f"{run} holds only adapters, and needs its base model: {error}"
        raise UserError(problem if found else f"{problem}. {advice}") from error
    if not model.origin or weights_digest(model.origin.folder) != base["digest"]:
        raise UserError(f"{run} holds only adapters, and its base model {base['name']} now has other weights. {advice}")
    return model.params


def _module(record: dict[str, Json]) -> "nn.Module":
    from .architectures import described

    return described(record)

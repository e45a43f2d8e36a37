"""A vector for each document."""

import dataclasses
import json
import logging
from pathlib import Path

import flax.linen as nn
import numpy as np
import xxhash
from jaxtyping import PRNGKeyArray

from ....data.errors import UserError
from ....data.readers.documents import Documents, read_documents
from ....data.types import Source
from ....zoo.configs.vectors import VectorConfig
from ....zoo.formats import run_folder
from ...engine.job import Job, State
from ...recipes.vectors import Doc2VecRecipe
from .words import WordTask

log = logging.getLogger("lexax")

_SAMPLES, _SAMPLE_LENGTH = 1500, 200


def prepare(recipe: Doc2VecRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    if recipe.init and recipe.model.mode == "dbow":
        raise UserError("the distributed bag of words has no input vectors for --init; add --model.mode dm-mean")
    documents = read_documents(data, recipe.encoding, recipe.fields)
    task = DocumentTask(recipe, documents.text, resumed)
    if (empty := task.corpus.lines.lengths == 0).any():
        first = documents.ids[empty.argmax()]
        log.warning(f"{empty.sum():,} documents have no word of the vocabulary and get zero vectors, such as {first!r}")
    job = task.job(documents=True)
    random_init = job.init

    def init(key: PRNGKeyArray) -> State:
        state = random_init(key)
        return state.replace(params=state.params | {"documents": state.params["documents"] * ~empty[:, None]})

    inference = {
        "epochs": task.epochs,
        "learning_rate": recipe.learning_rate,
        "threshold": task.chosen["threshold"],
        "subsampling": recipe.subsampling,
        "split_punctuation": recipe.vocab.split_punctuation,
        "splitting": task.splitting,
        "noise_words": task.noise_shape[1],
    }
    job.config["model"]["inference"] = inference
    files = {run_folder.DOCUMENTS: json.dumps(documents.ids), run_folder.SAMPLES: samples_of(documents)}
    job.config["data"]["data"] += xxhash.xxh3_64_hexdigest(files[run_folder.DOCUMENTS].encode())
    return dataclasses.replace(job, init=init, files=job.files | files)


class DocumentTask(WordTask):
    def build(self, config: VectorConfig, **attributes: int) -> nn.Module:
        return super().build(config, document_count=len(self.text))

    @property
    def indexes(self) -> dict[str, tuple[str, ...]]:
        indexes = super().indexes | {"documents": ("documents",)}
        if self.module.config.mode == "dbow":
            del indexes["inputs"]
        return indexes


def samples_of(documents: Documents) -> str:
    """The ids and beginnings of some documents, for the report's map."""
    chosen = np.sort(np.random.default_rng(0).permutation(len(documents.ids))[:_SAMPLES])
    texts = (text if isinstance(text, str) else " ".join(text) for text in documents.text.take(chosen))
    return json.dumps([[documents.ids[i], text[:_SAMPLE_LENGTH]] for i, text in zip(chosen, texts, strict=True)])

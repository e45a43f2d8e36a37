"""Images with their captions: a caption file and folders or archives, TFDS, or Python objects."""

import json
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..io.bad_rows import BadRows
from ..io.compression import format_suffix
from ..io.files import read_json_document
from ..io.folders import is_collection, read_each
from ..io.images import as_bytes, read_image
from ..io.text import Text
from ..types import Json, Source
from .image_store import ImageStore
from .labelled import shared_length
from .sources import as_paths
from .splits import Split
from .tabular.columns import recording_columns
from .tabular.records import has_records
from .tabular.rows import Rows
from .tabular.schemas import CAPTIONS
from .tabular.tables import is_table, table_of_records
from .tabular.values import strings_in

log = logging.getLogger("lexax")

_KARPATHY_SPLITS = {"train": ("train", "restval"), "dev": ("val",), "test": ("test",)}
_SUFFIX = r"\.(?:jpe?g|png|webp|gif|bmp|tiff?|ppm|heic|avif)"
# Flickr's `NAME.jpg#0`, a tab and the caption; or the same with no number.
_NAME_FIRST = re.compile(rf"([^\t]+?{_SUFFIX})(?:[.\d]*#\d+\s|\t)\s*(.*)", re.IGNORECASE | re.DOTALL)
_MAX_LISTED = 5


class Captioned(NamedTuple):
    store: ImageStore
    captions: Text
    image: np.ndarray
    """For each caption, its image's index in the store."""

    def references(self) -> dict[int, list[str]]:
        """The captions of each image."""
        found = defaultdict(list)
        for image, caption in zip(self.image.tolist(), self.captions, strict=True):
            found[image].append(caption)
        return dict(found)


@recording_columns()
def read_captioned(
    data: Source, encoding: str = "utf-8", fields: Sequence[str] = (), split: Split = "train"
) -> Captioned:
    """`fields` are the image's column and the caption's. Skipped images and captions are reported.

    `split` is taken from a caption file that holds several, as Karpathy's do.
    """
    if len(fields) not in (0, 2):
        raise UserError("--fields takes the image's column, and then the caption's")
    paths, store, rows = as_paths(data), ImageStore(), Rows(CAPTIONS, encoding, fields)
    name = ", ".join(paths) or "the data"
    if not paths or all(has_records(path) or format_suffix(path) == ".parquet" for path in paths):
        captions = _from_records(rows.of_source(data, paths), store, name)
    elif len(paths) < 2 or is_collection(paths[0]):
        raise UserError("give the caption file, and then the folders or archives of images: --data CAPTIONS IMAGES")
    else:
        captions = _from_files(paths[0], paths[1:], _caption_rows(paths[0], rows, split), store)

    faults = store.faults()
    _report(name, "images cannot be read", [f"{store.names[index]} ({fault})" for index, fault in faults.items()])
    _report(name, "captions are blank", [store.names[image] for image, caption in captions if not caption.strip()])
    captions = [(image, caption.strip()) for image, caption in captions if caption.strip() and image not in faults]
    if not captions:
        raise UserError(f"{name}: no image that can be read has a caption")
    text = Text(name)
    text.extend(caption for _, caption in captions)
    return Captioned(store, text, np.array([image for image, _ in captions]))


def _from_records(records: Iterable[tuple[str | None, object]], store: ImageStore, name: str) -> list[tuple[int, str]]:
    captions: list[tuple[int, str]] = []
    for number, (_, record) in enumerate(records, 1):
        if not (isinstance(record, tuple | list) and len(record) == 2):
            raise UserError(f"each item must be (image, caption) or (image, captions), but one is {record!r:.80}")
        image, texts = record
        if isinstance(image, dict) and image.get("bytes"):  # As `datasets` stores one.
            image = image["bytes"]
        label = os.fspath(image) if isinstance(image, str | os.PathLike) else f"number {number}"
        index = store.add(label, as_bytes(image))
        captions += [(index, text) for text in strings_in(texts, f"{name}, the image {label}")]
    return captions


def _from_files(
    path: str, collections: list[str], named: list[tuple[str, str]], store: ImageStore
) -> list[tuple[int, str]]:
    rows = [(_parts(name), caption) for name, caption in named]
    wanted, found, uncaptioned = {name[-1] for name, _ in rows}, defaultdict(list), []

    def is_wanted(member: str) -> bool:
        return _parts(member)[-1] in wanted

    for collection in collections:
        if not is_collection(collection):
            raise UserError(f"{collection} is not a folder or an archive of images")
        for member, content in read_each(collection, lambda _, file: read_image(file), is_wanted):
            if content is not None:
                parts = _parts(f"{collection}/{member}")
                found[parts[-1]].append((parts, store.add(member, content)))
            elif re.search(f"{_SUFFIX}$", member, re.IGNORECASE):
                uncaptioned.append(member)

    def image_of(name: tuple[str, ...]) -> int | None:
        """Among the files with this name, the one whose folders match best."""
        agreement = [(shared_length([parts[::-1], name[::-1]]), image) for parts, image in found[name[-1]]]
        best = {image for agreeing, image in agreement if agreeing == max(agreement)[0]}
        if len(best) > 1:
            raise UserError(f"{path}: {len(best)} different images are named {'/'.join(name)}; give its folder too")
        return best.pop() if best else None

    images = {name: image_of(name) for name in dict(rows)}
    if all(image is None for image in images.values()):
        raise UserError(
            f"none of the images that {path} names, such as {rows[0][0][-1]}, is in {', '.join(collections)}"
        )
    _report(path, "captions have no image", ["/".join(name) for name, _ in rows if images[name] is None])
    _report(", ".join(collections), "images have no caption", uncaptioned)
    return [(image, caption) for name, caption in rows if (image := images[name]) is not None]


def _caption_rows(path: str, reader: Rows, split: Split) -> list[tuple[str, str]]:
    rows: list[Json]
    if format_suffix(path) == ".json":
        rows = list(_json_rows(read_json_document(path, reader.encoding), reader, path, split))
    elif is_table(path) and format_suffix(path) not in (".csv", ".tsv"):
        rows = [values for _, values in reader.of_paths([path])]
    elif _NAME_FIRST.match(next(filter(str.strip, text := reader.lines(path)))) and not reader.asked:
        rows = list(_name_first_rows(text))
    else:
        rows = [values for _, values in reader.of_text(text)]
    rows = [(name, each) for name, several in rows for each in (several if isinstance(several, list) else [several])]
    if strange := [row for row in rows if not (isinstance(row[0], str) and isinstance(row[1], str))]:
        raise UserError(f"{path}: {json.dumps(strange[0])[:80]} stands where a file's name and a caption should be")
    if not rows:
        raise UserError(f"{path} has no captions")
    return rows


def _name_first_rows(text: Text) -> Iterator[tuple[str, str]]:
    bad = BadRows(text.name, "lines")
    for number, line in enumerate(text, 1):
        if match := _NAME_FIRST.match(line):
            yield match[1], match[2]
        elif line.strip():
            bad.add(f"{text.name}, line {number}: it is not an image's name, a tab and a caption")
    bad.finish(len(text))


def _json_rows(whole: Json, reader: Rows, path: str, split: Split) -> Iterator[Sequence[object]]:
    try:
        if isinstance(whole, list):
            yield from (values for _, values in reader.of_table(table_of_records(path, enumerate(whole, 1), "record")))
        elif "annotations" in whole:
            names = {image["id"]: image["file_name"] for image in whole["images"]}
            for each in whole["annotations"]:
                yield names.get(each["image_id"], f"the id {each['image_id']}"), each["caption"]
        else:
            images = whole["images"]
            if len({image.get("split") for image in images}) > 1:
                images = [image for image in images if image.get("split") in _KARPATHY_SPLITS[split]]
                log.info(f"{path}: reading the {len(images):,} images of its {split} split")
            yield from ((image["filename"], each["raw"]) for image in images for each in image["sentences"])
    except (LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is neither COCO's or Karpathy's captions nor a list of objects ({error!r})") from None


def _parts(name: str) -> tuple[str, ...]:
    """A path's parts, normalized because macOS stores accents apart from their letters."""
    return PurePosixPath(unicodedata.normalize("NFC", name.strip()).replace("\\", "/")).parts or ("",)


def _report(where: str, problem: str, names: list[str]) -> None:
    if names:
        distinct = list(dict.fromkeys(names))
        rest = f", and {len(distinct) - _MAX_LISTED:,} more" if len(distinct) > _MAX_LISTED else ""
        log.warning(f"{where}: {len(names):,} {problem}, and are left out: {', '.join(distinct[:_MAX_LISTED])}{rest}")

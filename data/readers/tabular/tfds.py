"""TensorFlow Datasets (TFDS)."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout

from ...errors import UserError
from ...io.tensorflow import require_tensorflow

TFDS_PREFIX = "tfds:"


def tfds_examples(spec: str) -> tuple[Iterator[object], Sequence[str]]:
    """The examples of `tfds:NAME[:VERSION][:SPLIT]`, in order and with classes by name; and its supervised keys."""
    tf = require_tensorflow(spec)
    import tensorflow_datasets as tfds

    name, _, split = spec.removeprefix(TFDS_PREFIX).partition(":")
    version = ""
    if versioned := re.fullmatch(r"(\d+\.[\d*]+\.[\d*]+)(?::(.*))?", split):
        version, split = f":{versioned[1]}", versioned[2]
    try:
        # TFDS itself reads the variable only when it is imported.
        builder = tfds.builder(name + version, data_dir=os.environ.get("TFDS_DATA_DIR"), try_gcs=False)
        if not builder.is_prepared():
            with redirect_stdout(sys.stderr):  # Standard output is for results.
                builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        # By default TFDS reads up to 16 shards in parallel, and interleaves them in a fixed order.
        dataset = builder.as_dataset(split=split or "train", read_config=tfds.ReadConfig(try_autocache=False))
    except Exception as error:  # TFDS has no common error type, and some messages list every data set.
        raise UserError(f"cannot load {spec}: {str(error).partition(chr(10))[0]}") from error
    features = builder.info.features.items()
    classes = {field: kind.names for field, kind in features if isinstance(kind, tfds.features.ClassLabel)}

    def examples() -> Iterator[object]:
        try:
            for example in dataset.as_numpy_iterator():
                # A hidden label, as in GLUE's test splits, is -1.
                for field, names in classes.items():
                    example[field] = names[example[field]] if example[field] >= 0 else ""
                if name == "glue/stsb" and example["label"] < 0:
                    example["label"] = ""
                yield example
        except tf.errors.OpError as error:
            raise UserError(f"cannot read {spec}; delete {builder.data_dir} to prepare it anew ({error})") from error

    keys = builder.info.supervised_keys or ()
    return examples(), keys if len(keys) == 2 and all(isinstance(key, str) for key in keys) else ()

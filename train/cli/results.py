"""From a command's input to its results: printed a line at a time, or added to a table."""

import dataclasses
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import tyro

from ... import zoo
from .terminal import Mesh, PathFlag, Precision, open_model, prepare_output, print_result

if TYPE_CHECKING:
    from ...data.readers.tabular.columns import Schema

log = logging.getLogger("lexax")

_LEAST = 256  # inputs at once


class Result(NamedTuple):
    record: object
    """What --json prints."""
    cells: Sequence[str]
    """What is printed otherwise."""
    prediction: object
    probability: object = None


type Predict = Callable[[list[Any], int], Iterable[Result]]
"""From a block of inputs, and the number that came before them, to their results."""


@dataclasses.dataclass(frozen=True)
class InputOptions:
    """The input, and how to run the model."""

    input: PathFlag | None = None
    """A file of lines, or a table, to read instead of standard input."""
    encoding: str = "utf-8"
    """The encoding of the input, and of a word-vector file."""
    fields: tuple[str, ...] = ()
    """The columns of a table in --input, by name or number."""
    precision: Precision = "float32"
    mesh: Mesh = None

    def open[Ability](self, name: str, ability: type[Ability]) -> Ability:
        return zoo.require(open_model(name, self.encoding, self.precision, self.mesh), ability, name)

    def blocks(self, schema: "Schema", trained: Sequence[str] = ()) -> Iterator[list[Any]]:
        """A table is read by the columns that the run was `trained` on, if it has them."""
        from ...data.readers.inputs import read_inputs

        return read_inputs(self.input, schema, self.encoding, self._fields(trained))

    def _fields(self, trained: Sequence[str]) -> Sequence[str]:
        from ...data.readers.tabular.columns import SavedFields

        # Column numbers would point elsewhere in a table that has no labels.
        named = not any(field.replace("+", "").isdecimal() for field in trained)
        return self.fields or SavedFields(trained if named else ())


@dataclasses.dataclass(frozen=True)
class LineOptions(InputOptions):
    """The input, the output, and how to run the model."""

    out: Path | None = None
    """Write a table: the input's columns, and the prediction. As .csv, .tsv, .xlsx, .jsonl, .json or .parquet."""
    overwrite: bool = False
    """Replace --out if it exists."""

    def open[Ability](self, name: str, ability: type[Ability]) -> Ability:
        if self.out:
            from ...data.writers.tables import check_output

            check_output(self.out)
            prepare_output(self.out, self.overwrite)
        return super().open(name, ability)

    def run(
        self,
        predict: Predict,
        schema: "Schema",
        trained: Sequence[str],
        json: bool,
        probability: bool = False,
        quotes: Sequence[str] = (),
    ) -> None:
        """`probability` says whether a table gets that column too. It is as private as the files that it `quotes`."""
        if self.out:
            from ...data.io.privacy import as_private_as

            with as_private_as(self.input, *quotes):
                return self._write(self.out, predict, schema, trained, probability)
        from tqdm import tqdm

        done, hidden = 0, not self.input or sys.stdout.isatty() or None
        with tqdm(unit=" rows", delay=5, disable=hidden) as bar:
            for lines in self.blocks(schema, trained):
                for result in predict(lines, done):
                    print_result(json, result.record, *result.cells)
                done += len(lines)
                bar.update(len(lines))
        return None

    def _write(self, out: Path, predict: Predict, schema: "Schema", trained: Sequence[str], probability: bool) -> None:
        from ...data.io.progress import with_progress
        from ...data.readers.inputs import read_all_inputs
        from ...data.tallies import tallies_summed
        from ...data.writers.tables import check_output, write_results

        check_output(out, given := read_all_inputs(self.input, schema, self.encoding, self._fields(trained)))
        names, values = ["prediction", "probability"][: 1 + probability], list[Sequence[object]]()
        with tallies_summed():
            for lines in with_progress(given.inputs, len(given.inputs), "rows", _LEAST):
                values += [result[2 : 2 + len(names)] for result in predict(lines, len(values))]
        write_results(out, given, self.encoding, names, values)
        log.info(f"Wrote {len(values):,} rows to {out}")


def input_fields(model: object) -> list[str]:
    """The columns that a run read its inputs from."""
    trained = list(model.fields) if isinstance(model, zoo.Pipeline) else []
    if isinstance(model, zoo.Answers):
        return trained[:2]
    if isinstance(model, zoo.Classifies):
        return trained[:-1]
    # The others are tags, targets or ids.
    return trained[:-1] if isinstance(model, zoo.Generates) and len(trained) > 1 else trained[:1]


InputFlags = Annotated[InputOptions, tyro.conf.arg(name="")]
LineFlags = Annotated[LineOptions, tyro.conf.arg(name="")]

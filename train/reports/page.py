"""`report`: run folders in, one HTML file out."""

import os
from pathlib import Path

import jinja2

from ...data.errors import UserError
from ...data.io.paths import as_path
from ...data.types import Json, PathLike
from ...zoo.formats import run_folder
from ...zoo.loading import load
from ..engine import runtime
from ..metrics.text_scores import with_baseline
from ..recipes.settings import flatten, format_value
from . import figures
from .panels import Panel, class_panels, figure_panel, panels

_MAX_POINTS = 2000  # on a curve
_BY_LENGTH = ": bleu_by_length"


def report(*runs: PathLike, out: PathLike | None = None) -> Path:
    """Write the page, by default as report.html in the first run, and return its path. Several runs are compared."""
    if not runs:
        raise UserError("name at least one run folder")
    runtime.set_up()
    folders = {os.fspath(run): as_path(run) for run in runs}
    configs = {name: run_folder.read_config(folder) for name, folder in folders.items()}
    metrics = {name: run_folder.read_json_lines(folder / run_folder.METRICS) for name, folder in folders.items()}
    # Reports get shared, so they show folder names and not full paths.
    short = {name: os.path.basename(os.path.abspath(folder)) for name, folder in folders.items()}
    distinct = len(set(short.values())) == len(short)
    titles = short if distinct else {name: f"{short[name]} ({i})" for i, name in enumerate(short, 1)}

    def side_by_side(title: str, values: dict[str, dict[str, Json]]) -> Panel:
        keys = dict.fromkeys(key for run in values.values() for key in run)
        rows = [[key, *(format_value(run.get(key, "")) for run in values.values())] for key in keys]
        return Panel(title, "table.html", {"header": ["", *titles.values()], "rows": rows, "compared": len(titles) > 1})

    names = dict.fromkeys(key for lines in metrics.values() for line in lines for key in line if key != "step")
    curves = [
        figures.curve(key, {titles[name]: _points(lines, key) for name, lines in metrics.items()}) for key in names
    ]
    scores = {name: _scores(folders[name], metrics[name], configs[name]) for name in folders}
    by_length: dict[str, dict[str, Json]] = {}
    for name, run in scores.items():
        for key in [key for key in run if key.endswith(_BY_LENGTH)]:
            by_length.setdefault(key.removesuffix(_BY_LENGTH), {})[titles[name]] = run.pop(key)
    by_class = [
        panel
        for name, run in scores.items()
        for data in [key.removesuffix(": per_class") for key in run if key.endswith(": per_class")]
        for panel in class_panels(
            f"{titles[name]}, {data}" if len(folders) > 1 else data,
            run.pop(f"{data}: per_class"),
            run.pop(f"{data}: confusion", None),
            run.pop(f"{data}: reliability", None),
        )
    ]
    shown = [side_by_side("Scores", scores), *by_class]
    if by_length:
        plots = [figures.curve(data, runs, "words in the source") for data, runs in by_length.items()]
        shown.append(figure_panel("BLEU against source length", plots))
    shown.append(figure_panel("Curves", curves))
    for name, folder in folders.items():
        prefix = f"{titles[name]}: " if len(folders) > 1 else ""
        shown += [panel._replace(title=prefix + panel.title) for panel in _model_panels(folder, configs[name])]
    shown.append(side_by_side("Settings", {name: _settings(config) for name, config in configs.items()}))

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    path = as_path(runs[0]) / "report.html" if out is None else as_path(out)
    path.parent.mkdir(parents=True, exist_ok=True)
    page = templates.get_template("page.html").render(title=", ".join(titles.values()), panels=shown)
    run_folder.write_whole(path, page)
    return path


def _model_panels(folder: Path, config: dict[str, Json]) -> list[Panel]:
    if "model" not in config or not run_folder.saved_steps(folder):
        return []
    samples = folder / run_folder.SAMPLES
    return panels(load(folder), run_folder.read_json(samples) if samples.exists() else [])


def _points(lines: list[dict[str, Json]], key: str) -> list[tuple[int, float]]:
    # The first step's rate is mostly compilation.
    points = [(line["step"], line[key]) for line in lines[key.endswith(("_per_second", "peak_share")) :] if key in line]
    return points[:: len(points) // _MAX_POINTS + 1]


def _scores(folder: Path, lines: list[dict[str, Json]], config: dict[str, Json]) -> dict[str, Json]:
    last = {key: value for line in lines for key, value in line.items() if key in ("step", "loss") or "valid" in key}
    baseline = config.get("model", {}).get("valid_baseline", {})
    last = with_baseline(last, {f"valid_{name}": score for name, score in baseline.items()})
    scores = {f"last {key.replace('_', ' ')}": value for key, value in last.items()}
    for result in run_folder.read_json_lines(folder / run_folder.SCORES):
        if result["step"] == last.get("step"):
            scores |= {f"{result['data']}: {key}": value for key, value in result["scores"].items()}
    return scores


def _settings(config: dict[str, Json]) -> dict[str, Json]:
    settings: dict[str, Json] = {"recipe": config.get("recipe")} | flatten(config.get("settings", {}))
    settings |= flatten(config.get("model", {}).get("config", {}), "model.") | config.get("budget", {})
    settings |= {key: value for key, value in config.get("chosen", {}).items() if key in settings}
    return settings | ({"init": Path(settings["init"]).name} if settings.get("init") else {})

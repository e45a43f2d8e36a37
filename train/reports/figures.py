"""Plots, as Matplotlib figures."""

import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ...data.io.images import as_base64
from ...zoo.abilities import Inspection
from ...zoo.pipelines.generation.captioner import ImageAttention
from ...zoo.pipelines.generation.translator import Alignment

_MAX_TOKENS = 40
_OVERLAY = 112  # pixels a side


def as_svg(figure: Figure) -> str:
    """Labels stay text, escaped by Matplotlib and drawn by the browser, which has fonts for more scripts."""
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def curve(name: str, runs: Mapping[str, Sequence[tuple[float, float]]], xlabel: str = "step") -> Figure:
    figure = Figure(figsize=(3.65, 2.6), layout="constrained")
    axes = figure.subplots()
    lines = [
        axes.plot(*np.reshape(points, (-1, 2)).T, marker="." if len(points) < 30 else "")[0] for points in runs.values()
    ]
    axes.set(xlabel=xlabel)
    axes.set_title(name.replace("_", " "), parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if len(runs) > 1:
        for label in axes.legend(lines, list(runs), fontsize="small").get_texts():
            label.set_parse_math(False)
    return figure


def attention_map(alignment: Alignment) -> Figure:
    rows, columns = len(alignment.target), len(alignment.source)
    figure = Figure(figsize=(2.2 + 0.26 * max(columns, 10), 1.6 + 0.24 * max(rows, 8)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(alignment.weights[-1].mean(0), cmap="Blues", vmin=0)
    source, target = ([_printable(token) for token in side] for side in (alignment.source, alignment.target))
    axes.set_xticks(range(columns), source, rotation=55, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(range(rows), target, parse_math=False)
    if alignment.weights.shape[:2] != (1, 1):
        axes.set_title("Last layer, mean of its heads", fontsize="medium")
    figure.colorbar(image, shrink=0.7)
    return figure


def head_maps(inspection: Inspection) -> Figure:
    """A square for each layer and head, in which a row is a token and its columns are what it attends to."""
    tokens = [_printable(token) for token in inspection.tokens[:_MAX_TOKENS]]
    (layers, heads), side = inspection.weights.shape[:2], len(tokens) + 1
    weights = inspection.weights[..., : side - 1, : side - 1]
    squares = np.pad(weights, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    inches = min(2.4, 11 / heads)
    figure = Figure(figsize=(1.5 + inches * heads, 1.5 + inches * layers), layout="constrained")
    axes = figure.subplots()
    mosaic = squares.transpose(0, 2, 1, 3).reshape(layers * side, heads * side)
    colours = matplotlib.colormaps["Blues"].with_extremes(bad="grey")
    axes.imshow(np.sqrt(mosaic), cmap=colours, vmin=0, vmax=1, interpolation="none")
    axes.set_xticks((np.arange(heads) + 0.5) * side - 1, [f"head {index + 1}" for index in range(heads)])
    axes.set_yticks((np.arange(layers) + 0.5) * side - 1, [f"layer {index + 1}" for index in range(layers)])
    caption = f"Rows attend to columns; the shade is the weight's square root. Tokens: {' | '.join(tokens)}"
    axes.set_title(textwrap.fill(caption, int(14 * inches * heads)), fontsize="small", loc="left", parse_math=False)
    return figure


def confusion_matrix(confusion: Mapping[str, Mapping[str, int]]) -> Figure:
    """A cell's shade is its share of its row."""
    counts = np.array([[row.get(label, 0) for label in confusion] for row in confusion.values()])
    shares, labels = counts / counts.sum(1, keepdims=True).clip(1), [_printable(label)[:30] for label in confusion]
    figure = Figure(figsize=(2.2 + 0.45 * len(labels), 1.8 + 0.4 * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize="small")
    axes.set_xticks(range(len(labels)), labels, rotation=55, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true")
    return figure


def reliability(confidence: Sequence[float], accuracy: Sequence[float]) -> Figure:
    """A point for each tenth of the examples. Those of a calibrated model lie on the diagonal."""
    figure = Figure(figsize=(3.8, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.axline((0, 0), slope=1, color="grey", linestyle="--", linewidth=1)
    axes.plot(confidence, accuracy, marker="o")
    axes.set(xlabel="probability of the likeliest label", ylabel="share that is right", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def overlays(attention: ImageAttention) -> list[tuple[str, str]]:
    """Each word with a JPEG in base64: the image, dark where the model did not look."""
    photo, shown = Image.fromarray(attention.pixels).resize((_OVERLAY, _OVERLAY)), []
    for word, weights in zip(attention.words, attention.weights, strict=True):
        brightness = np.uint8(30 + 225 * weights / weights.max())
        light = Image.fromarray(brightness).resize(photo.size, Image.Resampling.BICUBIC)
        shown.append((word, as_base64(Image.composite(photo, Image.new("RGB", photo.size), light))))
    return shown


def scatter(vectors: np.ndarray) -> Figure:
    """A t-SNE map by cosine. Its points, in order, are the `use` elements of the group `points`."""
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(vectors) - 1) / 3)
    start = "pca" if vectors.shape[1] > 1 else "random"
    tsne = TSNE(perplexity=perplexity, metric="cosine", init=start, max_iter=750, random_state=0)
    points = tsne.fit_transform(vectors)
    figure = Figure(figsize=(10, 7))
    axes = figure.add_axes((0.01, 0.01, 0.98, 0.98))
    axes.plot(*points.T, "o", markersize=4.5, markeredgewidth=0, gid="points")
    axes.set_axis_off()
    return figure


def _printable(token: str) -> str:
    return token.strip() if token.isprintable() else ascii(token)[1:-1]

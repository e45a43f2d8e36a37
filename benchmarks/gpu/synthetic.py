"""Random data in the form that each task takes, for measuring steps. A model learns nothing from it."""

from pathlib import Path
from typing import Any

import numpy as np

from lexax import zoo
from lexax.train.recipes.base import Recipe

_WORDS = 71_000  # as many as 17M words of Wikipedia have


def lines(count: int, kinds: int = 500) -> list[str]:
    """Of 5 to 20 words. With more words in all than `kinds`, every kind occurs."""
    lengths = np.random.default_rng(0).integers(5, 21, count)
    words = np.random.default_rng(1).permutation(lengths.sum()) % kinds
    return [" ".join(f"w{word}" for word in line) for line in np.split(words, lengths.cumsum()[:-1])]


def data_for(recipe: Recipe, scratch: Path) -> tuple[Any, dict[str, Any]]:
    """The data, and the settings that stand in for whatever the recipe would download or open."""
    texts = lines(2000)
    match recipe.task:
        case "translation" | "seq2seq" | "embedding":
            return list(zip(texts, reversed(texts), strict=True)), {}
        case "language_modelling" if getattr(recipe, "learn", None) == "pairs":
            return list(zip(texts, reversed(texts), strict=True)), {}
        case "language_modelling" | "masked_lm":
            return texts, {}
        case "classification" | "text_cnn":
            return [(text, f"class {number % 2}") for number, text in enumerate(texts)], {}
        case "tagging":
            return [(text, [(0, len(text.split()[0]), "FIRST")]) for text in texts], {}
        case "question_answering":
            answers = [{"text": text.split()[:1], "answer_start": [0]} for text in texts]
            contexts = [" ".join([text] * 10) for text in texts]
            return [
                {"question": q, "context": c, "answers": a} for q, c, a in zip(texts, contexts, answers, strict=True)
            ], {}
        case "skip_thought":
            return [" ".join(f"{text.capitalize()}." for text in texts[top::40]) for top in range(40)], {}
        case "captioning":
            return [(np.full((32, 32, 3), shade, np.uint8), texts[shade]) for shade in range(32)], {"encoder": "small"}
        case "sentence_vectors":
            vectors = np.random.default_rng(0).normal(size=(_WORDS, 100)).astype(np.float32)
            zoo.WordVectors([f"w{word}" for word in range(_WORDS)], vectors).save(
                scratch / "vectors", "word2vec-binary"
            )
            return texts, {"init": scratch / "vectors"}
        case _:
            return lines(_WORDS // 2, _WORDS), {}

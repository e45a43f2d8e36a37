"""Generated tasks with known answers."""

import json
import random

import numpy as np

TINY_TRANSLATOR = {
    "model": {"dim": 32, "heads": 2, "hidden": 64, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0.0},
    "vocab": {"kind": "word"},
    "optimizer": {"learning_rate": 0.02},
    "batch_tokens": 512,
    "devices": 1,
}


def reversal_pairs(count, seed=0):
    """The target is the source backward, in capitals."""
    chance = random.Random(seed)
    sources = [chance.sample("abcdefghij", chance.randint(2, 6)) for _ in range(count)]
    return [(" ".join(words), " ".join(reversed(words)).upper()) for words in sources]


def topic_lines(count, topics=8, size=5, seed=0):
    """Each line draws on one topic, and a word's first letter names its topic."""
    chance = random.Random(seed)
    letters = [chr(ord("a") + chance.randrange(topics)) for _ in range(count)]
    return [" ".join(f"{letter}{chance.randrange(size)}" for _ in range(10)) for letter in letters]


def topic_documents(count):
    """Prose in which a document's five sentences share a topic."""
    lines = sorted(topic_lines(5 * count), key=lambda line: line[0])
    return [" ".join(f"{line.capitalize()}." for line in lines[top : top + 5]) for top in range(0, len(lines), 5)]


def labelled_lines(count):
    return [(line, line[0]) for line in topic_lines(count, topics=3)]


def capital_questions(count, seed=0):
    """The answer is the two number words, which are in capitals, somewhere among other words."""
    chance, questions = random.Random(seed), []
    for line in topic_lines(count, seed=seed):
        words, answer = (line.split() * 4)[: chance.randint(4, 40)], chance.choice(["SIX SEVEN", "TWO THREE"])
        words.insert(chance.randrange(len(words)), answer)
        answers = {"text": [answer], "answer_start": [" ".join(words).index(answer)]}
        questions.append({"question": "where is ?", "context": " ".join(words), "answers": answers})
    return questions


def tagged_names(count, seed=0):
    """A name is one or two capitalized words, and a place is one."""
    chance, examples = random.Random(seed), []
    for line in topic_lines(count, seed=seed):
        parts = [[(word, "O")] for word in line.split()[: chance.randint(2, 10)]]
        name = [(chance.choice(["Ada", "Alan"]), "B-PER"), *[("Smith", "I-PER")] * chance.randrange(2)]
        for span in name, [(chance.choice(["Paris", "Rome"]), "B-LOC")]:
            parts.insert(chance.randint(0, len(parts)), span)
        examples.append(tuple(map(list, zip(*(pair for part in parts for pair in part), strict=True))))
    return examples


COLOURS = {"red": (255, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 255), "white": (255, 255, 255)}
CORNERS = {"top left": (0, 0), "top right": (0, 1), "bottom left": (1, 0), "bottom right": (1, 1)}


def coloured_corners(count, seed=0, size=64):
    """Dark noise with one corner in colour, and a caption that names the colour."""
    random, half, examples = np.random.default_rng(seed), size // 2, []
    for colour, corner in zip(random.choice(list(COLOURS), count), random.choice(list(CORNERS), count), strict=True):
        pixels, (row, column) = random.integers(40, size=(size, size, 3), dtype=np.uint8), CORNERS[corner]
        pixels[row * half : (row + 1) * half, column * half : (column + 1) * half] = COLOURS[colour]
        examples.append((pixels, f"a {colour} square"))
    return examples


def share_with_neighbour_in_topic(vectors):
    return np.mean([vectors.most_similar(word, topn=1)[0][0][0] == word[0] for word in vectors.index_to_key])


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def read_metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


class Interruption(Exception):
    pass


def interrupt_at(step):
    """An `on_metrics` that ends the run as a crash would."""

    def on_metrics(figures):
        if figures["step"] == step:
            raise Interruption

    return on_metrics

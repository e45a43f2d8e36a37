"""The demo: a small Transformer learns to write number phrases as digits."""

import random
from pathlib import Path

from ...zoo.configs.transformer import TransformerConfig
from ..fitting import fit
from ..recipes.base import Optimizer
from ..recipes.text import Tokens
from ..recipes.translation import TransformerRecipe
from ..reports.figures import attention_map

_SMALL = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]

RECIPE = TransformerRecipe(
    model=TransformerConfig(dim=64, heads=4, hidden=128, encoder_layers=2, decoder_layers=2, dropout=0.0),
    vocab=Tokens("word"),
    optimizer=Optimizer(learning_rate=1e-2),
    batch_tokens=1024,
    steps=600,
    eval_every=200,
)


def spell(number: int) -> str:
    """A number below a million, in words."""
    if number < 20:
        return _SMALL[number]
    if number < 100:
        head, rest = _TENS[number // 10 - 2], number % 10
    else:
        unit, name = (100, "hundred") if number < 1000 else (1000, "thousand")
        head, rest = f"{spell(number // unit)} {name}", number % unit
    return f"{head} {spell(rest)}" if rest else head


def number_pairs(count: int) -> list[tuple[str, str]]:
    """Distinct phrases of every length, each with its digits as separate words."""
    rng = random.Random(0)
    numbers: dict[int, None] = {}
    while len(numbers) < count:
        numbers[rng.randrange(10 ** rng.randint(3, 6))] = None
    return [(spell(number), " ".join(str(number))) for number in rng.sample(list(numbers), count)]


def run_demo(out: Path) -> None:
    pairs = number_pairs(20_000)
    test, valid, training = pairs[:1000], pairs[1000:1300], pairs[1300:]
    translator = fit(RECIPE, training, out, valid=valid)

    outputs = translator.generate([phrase for phrase, _ in test])
    for (phrase, digits), output in zip(test[:8], outputs, strict=False):
        print(f"{phrase:>62} -> {output.replace(' ', '')}{'' if output == digits else '  (wrong)'}")
    right = sum(output == digits for (_, digits), output in zip(test, outputs, strict=True))
    print(f"Held-out phrases right: {right} of {len(test)} ({right / len(test):.1%})")

    phrase, output = max(zip((phrase for phrase, _ in test), outputs, strict=True), key=lambda pair: len(pair[0]))
    attention_map(translator.align(phrase, output)).savefig(out / "attention.png", dpi=120)
    print(f"Attention heat map: {out / 'attention.png'}")
    print(f"Try it: echo 'four thousand ninety six' | lexax generate {out}")

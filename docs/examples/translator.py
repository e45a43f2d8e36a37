"""A small Transformer that rewrites dates. For your own text, pass `data=["source.txt", "target.txt"]`."""

import datetime
import random

from lexax import train, zoo

random.seed(0)
days = [datetime.date.fromordinal(day) for day in random.sample(range(700_000, 740_000), 4200)]
pairs = [(f"{day.day} {day:%B %Y}", day.isoformat()) for day in days]

recipe = train.TransformerRecipe(
    model=zoo.TransformerConfig(dim=64, hidden=128, encoder_layers=1, decoder_layers=1, dropout=0.0),
    vocab=train.Tokens("char"),
    optimizer=train.Optimizer(learning_rate=0.01),
    batch_tokens=1024,
)
translator = train.fit(recipe, data=pairs[200:], out="runs/dates", steps=300)
print(translator.generate(["14 July 1989", "2 March 2021"]))
print(train.evaluate(translator, pairs[:200]))

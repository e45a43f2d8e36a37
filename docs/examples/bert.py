"""Fine-tune a small checkpoint from Hugging Face with adapters, and export it."""

from itertools import product

from lexax import train

things = "film", "book", "meal", "hotel"
opinions = {"wonderful": "good", "a delight": "good", "superb": "good", "awful": "bad", "a bore": "bad", "dire": "bad"}
reviews = [(f"The {thing} was {opinion}.", opinions[opinion]) for thing, opinion in product(things, opinions)]

model = train.fit(
    "bert-classify", reviews, "runs/reviews", init="sentence-transformers/all-MiniLM-L6-v2", lora=4, steps=20
)
print(model.classify(["The concert was marvellous.", "The concert was dreadful."]))
model.save("reviews-hf")

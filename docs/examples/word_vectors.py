"""Word vectors from Python. For your own text, pass its path as `data`."""

import random

from lexax import train

TOPICS = ["cat dog horse sheep goat", "red green blue yellow brown", "oak elm pine birch maple"]
random.seed(0)
sentences = [random.choices(random.choice(TOPICS).split(), k=8) for _ in range(2000)]

vectors = train.fit("skipgram", data=sentences, out="runs/topics", model={"dim": 32})
print(vectors.most_similar("cat", topn=4))
vectors.save_word2vec_format("runs/topics/vectors.txt")

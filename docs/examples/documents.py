"""Document and sentence vectors. For your own documents, pass a file, a folder or an archive as `data`."""

import random

from lexax import train

TOPICS = {"pets": "cat dog fur paw tail", "paint": "red green blue brush canvas", "trees": "oak elm pine bark leaf"}
random.seed(0)
documents = {
    f"{topic}-{number}": " ".join(random.choices(words.split(), k=30))
    for topic, words in TOPICS.items()
    for number in range(50)
}

model = train.fit("doc2vec", data=documents, out="runs/documents", model={"dim": 32})
print(model.most_similar("pets-0", topn=3))
print(model.nearest_to_lines(["the oak lost a leaf and some bark"], topn=3))

train.fit("fasttext", data=list(documents.values()), out="runs/words", model={"dim": 32})
sentences = train.fit("sif", data=documents, init="runs/words", out="runs/sentences")
print(sentences.embed(["A dog's tail.", "Blue paint!"]).shape)
print(train.report("runs/documents"))

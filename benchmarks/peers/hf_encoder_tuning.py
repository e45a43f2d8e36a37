"""Fine-tunes with the Trainer of transformers or of sentence-transformers, and prints its outputs for a test set.

Arguments: tags, labels or embedder; the checkpoint; and a JSON file with the examples to train on and the test texts.
Each trains for 3 epochs, with the rate of lexax and batches of about its size.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import transformers

kind, name = sys.argv[1:3]
train, test = json.loads(Path(sys.argv[3]).read_text())
tokenizer, config = (auto.from_pretrained(name) for auto in (transformers.AutoTokenizer, transformers.AutoConfig))
settings = {
    "learning_rate": 5e-5 * 768 / config.hidden_size,
    "warmup_steps": 0.1,
    "save_strategy": "no",
    "report_to": [],
}


def tuned(model: object, examples: list, collator: object, batch: int, folder: str) -> transformers.Trainer:
    sizes = {"per_device_train_batch_size": batch, "train_sampling_strategy": "group_by_length"}
    trainer = transformers.Trainer(
        model, transformers.TrainingArguments(folder, **sizes, **settings), collator, examples
    )
    trainer.train()
    return trainer


def tags(folder: str) -> list:
    names = sorted({tag for _, each in train for tag in each})

    def encoded(words: list[str], own: list[str]) -> tuple[dict, list]:
        inputs = tokenizer(words, is_split_into_words=True, truncation=True)
        owners = inputs.word_ids()
        firsts = [word if word != before else None for word, before in zip(owners, [None, *owners], strict=False)]
        return dict(inputs) | {"labels": [-100 if word is None else names.index(own[word]) for word in firsts]}, firsts

    model = transformers.AutoModelForTokenClassification.from_pretrained(name, num_labels=len(names))
    collator = transformers.DataCollatorForTokenClassification(tokenizer)
    trainer = tuned(model, [encoded(*each)[0] for each in train], collator, 16, folder)
    trainer.args.train_sampling_strategy, found = "random", []
    inputs, firsts = zip(*(encoded(words, ["O"] * len(words)) for words in test), strict=True)
    for words, places, best in zip(test, firsts, trainer.predict(inputs).predictions.argmax(-1), strict=True):
        by_word = dict(zip(places, best, strict=False))
        found.append([names[by_word[word]] if word in by_word else "O" for word in range(len(words))])
    return found


def labels(folder: str) -> list:
    names = sorted({label for _, each in train for label in each})
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=len(names), problem_type="multi_label_classification"
    )
    examples = [dict(tokenizer(text, truncation=True), labels=[float(n in own) for n in names]) for text, own in train]
    trainer = tuned(model, examples, transformers.DataCollatorWithPadding(tokenizer), 48, folder)
    trainer.args.train_sampling_strategy = "random"
    logits = trainer.predict([tokenizer(text, truncation=True) for text in test]).predictions
    # The threshold of GoEmotions' own paper, which scores higher than 0.5.
    return [[names[index] for index in np.flatnonzero(row > np.log(0.3 / 0.7))] for row in logits]


def embedder(folder: str) -> list:
    """The label of each test text's nearest training text. Each text is paired with another of its label."""
    import datasets
    import sentence_transformers as library
    import torch
    from sentence_transformers.sentence_transformer import losses

    class Loss(losses.MultipleNegativesRankingLoss):
        """The library's loss. Texts of like length are embedded together, since most of a batch is padding."""

        def forward(self, sides: list[dict], labels: object) -> torch.Tensor:
            return self.compute_loss_from_embeddings(list(map(self.vectors, sides)), labels)

        def vectors(self, side: dict) -> torch.Tensor:
            lengths, found = side["attention_mask"].sum(1), []
            order = lengths.argsort()
            for rows in order.tensor_split([len(order) * eighths // 8 for eighths in (3, 6, 7)]):
                cut = {name: x[rows, : lengths[rows].max()] if torch.is_tensor(x) else x for name, x in side.items()}
                found.append(self.model(cut)["sentence_embedding"])
            return torch.cat(found)[order.argsort()]

    texts, classes = map(np.array, zip(*train, strict=True))
    random, model = np.random.default_rng(0), library.SentenceTransformer(name)
    pairs = {"anchor": texts.tolist(), "positive": [str(random.choice(texts[classes == own])) for own in classes]}
    arguments = library.SentenceTransformerTrainingArguments(folder, per_device_train_batch_size=64, **settings)
    loss = Loss(model)
    library.SentenceTransformerTrainer(model, arguments, datasets.Dataset.from_dict(pairs), loss=loss).train()
    known, asked = (model.encode(each, normalize_embeddings=True) for each in (texts.tolist(), test))
    return classes[(asked @ known.T).argmax(1)].tolist()


with tempfile.TemporaryDirectory() as scratch:
    print(json.dumps({"tags": tags, "labels": labels, "embedder": embedder}[kind](scratch)))

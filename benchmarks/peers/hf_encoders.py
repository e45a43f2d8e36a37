"""What transformers' pipelines and sentence-transformers give for some texts. Its argument is JSON."""

import json
import sys

import sentence_transformers
import torch
import transformers

texts, labels, jobs = json.loads(sys.argv[1])
found = {}
for name, kind in jobs.items():
    if kind == "vectors":
        found[name] = sentence_transformers.SentenceTransformer(name).encode(texts).tolist()
    elif kind == "spans":
        tagged = transformers.pipeline("token-classification", name, aggregation_strategy="first")(texts)
        found[name] = [
            [[s["start"], s["end"], s["entity_group"], float(s["score"])] for s in spans] for spans in tagged
        ]
    elif kind == "zero-shot":
        guesses = transformers.pipeline("zero-shot-classification", name)(texts, labels)
        found[name] = [[each["scores"][each["labels"].index(label)] for label in labels] for each in guesses]
    else:
        tokenizer, model = (auto.from_pretrained(name) for auto in (transformers.AutoTokenizer, transformers.AutoModel))
        with torch.no_grad():
            found[name] = [model(**tokenizer(text, return_tensors="pt"))[0][0].tolist() for text in texts]
print(json.dumps(found))

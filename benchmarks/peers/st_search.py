"""Embeds the lines of a file with sentence-transformers, and prints the best ten for each line of another."""

import json
import sys
from pathlib import Path

from sentence_transformers import SentenceTransformer, util

model = SentenceTransformer(sys.argv[1])
corpus, queries = (Path(path).read_text("utf-8").split("\n")[:-1] for path in sys.argv[2:4])
documents, asked = (model.encode(lines, convert_to_tensor=True) for lines in (corpus, queries))
print(json.dumps([[hit["corpus_id"] for hit in hits] for hits in util.semantic_search(asked, documents)]))

"""gensim's skip-gram by its fastest route, `corpus_file`, with a worker for each core."""

import os
import sys

import numpy as np
from gensim.models import Word2Vec

corpus, out = sys.argv[1:]
settings = {"vector_size": 100, "window": 5, "negative": 5, "sample": 1e-4, "min_count": 5, "epochs": 5}
vectors = Word2Vec(corpus_file=corpus, sg=1, workers=os.cpu_count(), **settings).wv
np.savez(out, words=np.array(vectors.index_to_key), vectors=vectors.vectors)

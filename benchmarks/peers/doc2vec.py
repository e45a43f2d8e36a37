"""gensim's distributed bag of words with lexax's default settings: `train|infer LINES MODEL VECTORS`."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from gensim.models import Doc2Vec

action, lines, saved, out = sys.argv[1:]
if action == "train":
    settings = {"vector_size": 100, "negative": 5, "sample": 1e-4, "min_count": 2, "epochs": 20}
    model = Doc2Vec(corpus_file=lines, dm=0, workers=os.cpu_count(), **settings)
    model.save(saved)
    np.save(out, model.dv.vectors)
else:
    model = Doc2Vec.load(saved)
    with open(lines, encoding="utf-8", newline="\n") as file, ThreadPoolExecutor(os.cpu_count()) as threads:
        np.save(out, np.array(list(threads.map(model.infer_vector, map(str.split, file)))))

"""lexax's side of peers/hf_writers.py. It is a process of its own, so that its peak memory can be measured."""

import json
import sys
from pathlib import Path

from peers.timing import best_of

from lexax import zoo
from lexax.train.engine import heap

if __name__ == "__main__":
    name, path, new = *sys.argv[1:3], int(sys.argv[3])
    heap.keep_freed_memory()
    greedy = {"beam": 1, "no_repeat_ngram_size": 0, "min_new_tokens": new, "max_new_tokens": new}
    print(json.dumps(best_of(3, zoo.load(name).generate, Path(path).read_text("utf-8").splitlines(), **greedy)))

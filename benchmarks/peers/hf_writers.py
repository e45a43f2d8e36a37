"""T5, BART or Llama writing a fixed number of tokens greedily in transformers, in float32, for each line of a file."""

import json
import sys
from pathlib import Path

import torch
import transformers
from timing import best_of

transformers.logging.set_verbosity_error()
name, path, new = *sys.argv[1:3], int(sys.argv[3])
continues = not transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left" if continues else "right")
auto = transformers.AutoModelForCausalLM if continues else transformers.AutoModelForSeq2SeqLM
model = auto.from_pretrained(name, dtype=torch.float32)
greedy = {"num_beams": 1, "do_sample": False, "no_repeat_ngram_size": 0, "min_new_tokens": new, "max_new_tokens": new}


def write(batch: list[str]) -> list[str]:
    inputs = tokenizer(batch, padding=True, return_tensors="pt")
    with torch.inference_mode():
        written = model.generate(**inputs, **greedy)
    return tokenizer.batch_decode(written[:, -new:], skip_special_tokens=True)


print(json.dumps(best_of(3, write, Path(path).read_text("utf-8").splitlines())))

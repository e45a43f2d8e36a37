"""GPT-2 writing greedily for the first prompt of a file and for all of them, in transformers or CTranslate2."""

import json
import os
import sys
import tempfile
from pathlib import Path

import transformers
from timing import best_of

transformers.logging.set_verbosity_error()
peer, precision, name, path, new = *sys.argv[1:5], int(sys.argv[5])
tokenizer, prompts = transformers.AutoTokenizer.from_pretrained(name), Path(path).read_text("utf-8").splitlines()
tokenizer.pad_token = tokenizer.eos_token

if peer == "transformers":
    model = transformers.AutoModelForCausalLM.from_pretrained(name)

    def write(batch: list[str]) -> list[str]:
        inputs = tokenizer(batch, padding=True, padding_side="left", return_tensors="pt")
        written = model.generate(**inputs, max_new_tokens=new, do_sample=False)[:, inputs.input_ids.shape[1] :]
        return tokenizer.batch_decode(written, skip_special_tokens=True)
else:
    import ctranslate2

    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)
        model = ctranslate2.Generator(folder, "auto", compute_type=precision, intra_threads=os.cpu_count())

    def write(batch: list[str]) -> list[str]:
        tokens = [tokenizer.tokenize(prompt) for prompt in batch]
        # Its limit counts from the end of the shortest prompt, so with prompts of one length it is the same as ours.
        found = model.generate_batch(tokens, max_length=new, include_prompt_in_result=False)
        return tokenizer.batch_decode([each.sequences_ids[0] for each in found], skip_special_tokens=True)


print(json.dumps([best_of(3, write, batch) for batch in (prompts[:1], prompts)]))

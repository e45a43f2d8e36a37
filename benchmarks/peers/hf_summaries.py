"""Fine-tunes a checkpoint with Seq2SeqTrainer. It prints the test set's outputs, and the seconds until training ended.

Arguments: the checkpoint; JSON files of (source, references) to train and to test on; and keywords for `generate`.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

started = time.perf_counter()

import transformers  # noqa: E402  Importing is part of the time, as it is for lexax.

name, search = sys.argv[1], json.loads(sys.argv[4])
train, test = (json.loads(Path(path).read_text()) for path in sys.argv[2:4])
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
limit = {"truncation": True, "max_length": 512}
examples = [tokenizer(source, text_target=target, **limit) for source, targets in train for target in targets]
with tempfile.TemporaryDirectory() as folder:
    # Its own defaults are 3 epochs in batches of 8. Its default rate is too low for T5, so it gets ours.
    settings = transformers.Seq2SeqTrainingArguments(
        folder, learning_rate=3e-4, train_sampling_strategy="group_by_length", save_strategy="no", report_to=[]
    )
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    transformers.Seq2SeqTrainer(model, settings, collator, examples).train()
seconds, outputs = time.perf_counter() - started, []
for top in range(0, len(test), 16):
    inputs = tokenizer([source for source, _ in test[top : top + 16]], padding=True, return_tensors="pt", **limit)
    written = model.eval().generate(**inputs.to(model.device), **search)
    outputs += tokenizer.batch_decode(written, skip_special_tokens=True)
print(json.dumps({"outputs": outputs, "seconds": seconds}))

"""all-MiniLM-L6-v2 on the lines of a file, sorted by their tokens, in PyTorch or ONNX Runtime at its best."""

import json
import sys
from pathlib import Path

import numpy as np
import tokenizers
from timing import best_of

peer, precision, name, path, out = sys.argv[1:]
tokenizer, lines = tokenizers.Tokenizer.from_pretrained(name), Path(path).read_text("utf-8").splitlines()
tokenizer.no_padding()
tokenizer.enable_truncation(256)

if peer == "PyTorch":
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(name, dtype=getattr(torch, precision))

    @torch.inference_mode()
    def states(ids: np.ndarray) -> np.ndarray:
        return model(torch.tensor(ids), torch.tensor(ids != 0))[0].float().numpy()
else:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def states(ids: np.ndarray) -> np.ndarray:
        return session.run(None, {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids})[0]


def embed(size: int) -> np.ndarray:
    encoded, sums = [each.ids for each in tokenizer.encode_batch_fast(lines)], np.zeros((len(lines), 384), np.float32)
    for batch in np.array_split(np.argsort(list(map(len, encoded))), len(lines) // size):
        ids = np.array([encoded[i] + [0] * (len(encoded[batch[-1]]) - len(encoded[i])) for i in batch])
        sums[batch] = (states(ids) * (ids != 0)[..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


best = min((best_of(1, embed, size) for size in (64, 16, 32)), key=lambda timed: timed["seconds"])
np.save(out, best.pop("result"))
print(json.dumps(best))

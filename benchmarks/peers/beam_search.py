"""Beam search in transformers with the very weights of a lexax Transformer, whose equations are those of Pegasus."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from timing import best_of

transformers.logging.set_verbosity_error()
run, weights, lines = Path(sys.argv[1]), np.load(sys.argv[2]), Path(sys.argv[3]).read_text("utf-8").splitlines()
ours, tokenizer = (
    json.loads((run / "config.json").read_text())["model"],
    tokenizers.Tokenizer.from_file(f"{run}/tokenizer.json"),
)
sizes = {"layers": "{}_layers", "attention_heads": "heads", "ffn_dim": "hidden"}
config = transformers.PegasusConfig(
    **{
        f"{side}_{name}": ours["config"][key.format(side)]
        for side in ("encoder", "decoder")
        for name, key in sizes.items()
    },
    vocab_size=ours["attributes"]["vocab_size"],
    d_model=ours["config"]["dim"],
    max_position_embeddings=ours["config"]["max_length"],
    activation_function="relu",
    scale_embedding=True,
    decoder_start_token_id=1,
    eos_token_id=2,
    forced_eos_token_id=None,
)
NAMES = {
    r"^(..coder)_(\d+)/": r"\1.layers.\2.",
    r"^(..coder)_norm/": r"\1.layer_norm.",
    r"^(..coder)_positions": r"\1.embed_positions.weight",
    r"^embedding": "shared.weight",
    r"self_attention/": "self_attn.",
    r"source_attention/": "encoder_attn.",
    r"(?:(q)uery|(k)ey|(v)alue|(out)put)/": r"\1\2\3\4_proj.",
    r"self_norm/": "self_attn_layer_norm.",
    r"source_norm/": "encoder_attn_layer_norm.",
    r"feed_forward_norm/": "final_layer_norm.",
    r"expand/": "fc1.",
    r"contract/": "fc2.",
    r"(kernel|scale)$": "weight",
}
model = transformers.PegasusForConditionalGeneration(config).eval()
for path, array in weights.items():
    name = path
    for pattern, theirs in NAMES.items():
        name = re.sub(pattern, theirs, name)
    model.model.state_dict()[name].copy_(torch.tensor(array.T if path.endswith("kernel") else array))


def translate(size: int) -> list[str]:
    encoded, outputs = [[*each.ids, 2] for each in tokenizer.encode_batch_fast(lines)], [""] * len(lines)
    for batch in np.array_split(np.argsort(list(map(len, encoded))), len(lines) // size):
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(encoded[i]) for i in batch], batch_first=True)
        written = model.generate(ids, attention_mask=ids != 0, num_beams=5, max_new_tokens=int(1.5 * ids.shape[1]) + 10)
        for index, tokens in zip(batch, written.tolist(), strict=True):
            outputs[index] = tokenizer.decode([token for token in tokens if token > 2])
    return outputs


print(json.dumps(min((best_of(1, translate, size) for size in (16, 32)), key=lambda timed: timed["seconds"])))

"""The tokenizer of a Llama checkpoint, with its special tokens and its chat template."""

from pathlib import Path

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors

from ....data.errors import UserError
from ....data.io.paths import reading
from ....data.tokenizers.llama import LlamaTokenizer
from ....data.types import Json
from .checkpoint import Checkpoint
from .files import read_settings
from .tokenizer import add_tokens


def read_llama_tokenizer(checkpoint: Checkpoint) -> LlamaTokenizer:
    folder, described = checkpoint.folder, (checkpoint.folder / "tokenizer.json").exists()
    theirs = read_settings(folder / "special_tokens_map.json") | read_settings(folder / "tokenizer_config.json")
    if is_sentencepiece := not described and (folder / "tokenizer.model").exists():
        add_tokens(backend := _from_sentencepiece(folder / "tokenizer.model"), folder, theirs)
        if (size := backend.get_vocab_size()) > checkpoint.module.vocab_size:
            raise UserError(f"its tokenizer has {size} tokens, and the model {checkpoint.module.vocab_size}")
    else:
        backend = checkpoint.tokenizer()
    settings = {}
    for name in "bos_token", "eos_token", "pad_token", "unk_token":
        token, number = theirs.get(name), checkpoint.settings.get(f"{name}_id")
        if name not in theirs and isinstance(number, int) and number >= 0:
            token = backend.id_to_token(number)
        if token:
            settings[name] = token["content"] if isinstance(token, dict) else token

    # As in transformers, tokenizer.json alone says what goes around a text, if the checkpoint has one.
    if not described:
        before, after = ([settings[f"{end}_token"]] if theirs.get(f"add_{end}_token") else [] for end in ("bos", "eos"))
        added = [(token, backend.token_to_id(token)) for token in {*before, *after}]
        backend.post_processor = processors.TemplateProcessing([*before, "$A", *after], special_tokens=added)
    has_byte_tokens = backend.token_to_id("<0x0A>") is not None
    if is_sentencepiece or (has_byte_tokens and (theirs.get("tokenizer_class") or "").startswith("Llama")):
        # SentencePiece puts a space before the text. Older files put one after each special token too.
        spaced = theirs.get("add_prefix_space") is not False
        scheme = ("always" if theirs.get("legacy") else "first") if spaced else "never"
        backend.normalizer, backend.pre_tokenizer = None, pre_tokenizers.Metaspace("▁", scheme, split=False)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        backend.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * spaced)

    template = theirs.get("chat_template")
    if (path := folder / "chat_template.jinja").exists():
        with reading(path):
            template = path.read_text(encoding="utf-8")
    return LlamaTokenizer(backend, settings | ({"chat_template": _default(template)} if template else {}))


def _from_sentencepiece(path: Path) -> tokenizers.Tokenizer:
    """SentencePiece stores no merges: it joins the two neighbours that make the piece with the best score."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    with reading(path):
        model = ModelProto.FromString(path.read_bytes())
    if model.trainer_spec.model_type != model.trainer_spec.BPE or model.normalizer_spec.precompiled_charsmap:
        raise UserError(f"{path.name} is not a byte-pair model without normalization, as Llama's are")
    vocabulary = {each.piece: number for number, each in enumerate(model.pieces)}
    ranked = [each.piece for each in sorted(model.pieces, key=lambda each: -each.score) if each.type == each.NORMAL]
    splits = ((piece[:cut], piece[cut:]) for piece in ranked for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in splits if left in vocabulary and right in vocabulary]
    unknown = model.trainer_spec.unk_piece
    backend = tokenizers.Tokenizer(models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
    backend.add_special_tokens([each.piece for each in model.pieces if each.type in (each.CONTROL, each.UNKNOWN)])
    backend.add_tokens([each.piece for each in model.pieces if each.type == each.USER_DEFINED])
    return backend


def _default(template: Json) -> str:
    """A checkpoint may have several templates, by name."""
    named = (
        {"default": template} if isinstance(template, str) else {each["name"]: each["template"] for each in template}
    )
    if "default" not in named:
        raise UserError(f"none of its chat templates is named default: {', '.join(named)}")
    return named["default"]

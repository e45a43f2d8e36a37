"""The tokenizer files of T5, BART and Marian, in both directions."""

import json
from collections.abc import Callable
from pathlib import Path

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from ....data.errors import UserError
from ....data.tokenizers.base import SpecialTokens
from ....data.tokenizers.seq2seq import MarianTokenizer, Seq2SeqTokenizer
from ....data.types import Json
from ..run_folder import read_json
from .checkpoint import Checkpoint
from .family import require_settings
from .files import read_settings
from .tokenizer import add_tokens, read_tokenizer, tokenizer_settings

# What `clean_up_tokenization_spaces` closes up, in this order.
_SPACED = " .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"


def read_seq2seq_tokenizer(checkpoint: Checkpoint) -> Seq2SeqTokenizer:
    folder, model_type, rows = checkpoint.folder, checkpoint.family.model_type, checkpoint.module.vocab_size
    settings, prefix = read_settings(folder / "tokenizer_config.json"), checkpoint.settings.get("lexax_prefix", "")

    def special(end: int) -> SpecialTokens:
        pad, start = checkpoint.module.padding, checkpoint.settings.get("decoder_start_token_id")
        return SpecialTokens(pad, (end if model_type == "bart" else pad) if start is None else start, (end,))

    tokenizer: Seq2SeqTokenizer
    if model_type == "marian":
        tokenizer = _marian(folder, settings, special, prefix)
    else:
        is_t5 = "T5" in (settings.get("tokenizer_class") or model_type.upper())
        backend = _t5(folder, settings) if is_t5 else read_tokenizer(folder, "roberta", is_decoder=False)
        if not (example := backend.encode("a")).special_tokens_mask[-1]:
            raise UserError("its tokenizer puts no end token after a text")
        tokenizer = Seq2SeqTokenizer(_without_added_tokens_past(backend, rows), special(example.ids[-1]), prefix)
    if len(tokenizer) > rows:
        raise UserError(f"its tokenizer has {len(tokenizer)} tokens, and the model {rows}")
    return tokenizer


def tokenizer_files(tokenizer: Seq2SeqTokenizer, max_length: int) -> dict[str, Json | bytes]:
    """For an export, by name."""
    backend, special = tokenizer.backend, tokenizer.special
    names = {"pad_token": backend.id_to_token(special.pad), "eos_token": backend.id_to_token(tokenizer.end)}
    if special.start not in (None, special.pad, tokenizer.end):  # Or it would begin every output as text.
        names["bos_token"] = backend.id_to_token(special.start)
    settings = tokenizer_settings(backend, max_length) | names
    if not isinstance(tokenizer, MarianTokenizer):
        return {"tokenizer_config.json": settings, "tokenizer.json": backend.to_str().encode()}
    return {
        "tokenizer_config.json": settings | {"tokenizer_class": "MarianTokenizer"},
        "vocab.json": dict(sorted(tokenizer.vocabulary.items(), key=lambda item: item[1])),
        "source.spm": tokenizer.source_model,
        "target.spm": tokenizer.target_model,
    }


def _marian(folder: Path, settings: Json, special: Callable[[int], SpecialTokens], prefix: str) -> MarianTokenizer:
    require_settings(settings, {"separate_vocabs": False, "sp_model_kwargs": {}, "unk_token": "<unk>"})
    if missing := [name for name in ("source.spm", "target.spm", "vocab.json") if not (folder / name).exists()]:
        raise UserError(f"it has no {missing[0]}")
    source, target = ((folder / name).read_bytes() for name in ("source.spm", "target.spm"))
    if not {"<unk>", "</s>"} <= (vocabulary := read_json(folder / "vocab.json")).keys():
        raise UserError("its vocab.json must have <unk> and </s>")
    try:
        return MarianTokenizer(vocabulary, source, target, special(vocabulary["</s>"]), prefix)
    except RuntimeError as error:
        raise UserError(f"source.spm or target.spm is damaged: {error}") from error


def _t5(folder: Path, settings: Json) -> tokenizers.Tokenizer:
    if (folder / "tokenizer.json").exists():
        backend = read_tokenizer(folder, "t5", is_decoder=False)
    elif (folder / "spiece.model").exists():
        add_tokens(backend := _from_sentencepiece(folder / "spiece.model", settings), folder, settings)
    else:
        raise UserError("it has no tokenizer.json and no spiece.model")
    # transformers splits every T5's text in this way, whatever its file says.
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    clean_up = [decoders.Fuse(), *(decoders.Replace(spaced, spaced.strip()) for spaced in _SPACED)]
    steps = [decoders.Metaspace(), *(clean_up if settings.get("clean_up_tokenization_spaces") else [])]
    backend.decoder = decoders.Sequence(steps)
    return backend


def _from_sentencepiece(path: Path, settings: Json) -> tokenizers.Tokenizer:
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    try:
        model = ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise UserError(f"{path.name} is damaged: {error}") from error
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM or not model.pieces:
        raise UserError(f"{path.name} is not a unigram model, as T5's are")
    sentinels = [f"<extra_id_{number}>" for number in reversed(range(settings.get("extra_ids", 100)))]
    pieces = [(piece.piece, piece.score) for piece in model.pieces] + [(name, 0.0) for name in sentinels]
    backend = tokenizers.Tokenizer(models.Unigram(pieces, model.trainer_spec.unk_id))
    if rules := model.normalizer_spec.precompiled_charsmap:
        backend.normalizer = normalizers.Precompiled(rules)
    not_text = [piece.piece for piece in model.pieces if piece.type in (piece.CONTROL, piece.UNKNOWN)]
    backend.add_special_tokens(not_text + sentinels)
    end = "</s>", backend.token_to_id("</s>")
    backend.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [end])
    return backend


def _without_added_tokens_past(backend: tokenizers.Tokenizer, rows: int) -> tokenizers.Tokenizer:
    """A fine-tuned BART may have no row for <mask>, which is then read as plain text."""
    if backend.get_vocab_size() <= rows:
        return backend
    saved = json.loads(backend.to_str())
    extra = {token["content"] for token in saved["added_tokens"] if token["id"] >= rows}
    saved["added_tokens"] = [token for token in saved["added_tokens"] if token["content"] not in extra]
    if isinstance(vocabulary := saved["model"]["vocab"], dict):
        saved["model"]["vocab"] = {token: number for token, number in vocabulary.items() if token not in extra}
    return tokenizers.Tokenizer.from_str(json.dumps(saved))

"""A checkpoint's tokenizer, as transformers would build it."""

from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import normalizers, pre_tokenizers

from ....data.errors import UserError
from ....data.tokenizers.base import BaseTokenizer
from .files import read_settings

_FROM_VOCABULARIES = "Bert", "DistilBert", "Electra", "MobileBert", "Roberta", "GPT2"
# They split text in Python, which a tokenizer.json does not describe.
_IN_PYTHON = "BertJapanese", "Bertweet", "Phobert", "RoFormer", "RoCBert", "Cpm"
_WITHOUT_TYPES = "PreTrained", "TokenizersBackend", "DistilBert", "Roberta", "XLMRoberta", "MPNet"
_ONLY: dict[str, Any] = {
    "do_basic_tokenize": True,
    "never_split": [],
    "truncation_side": "right",
    "add_bos_token": False,
    "add_eos_token": False,
    "split_special_tokens": False,
    "auto_map": None,
}


def gives_token_types(folder: Path) -> bool:
    settings = read_settings(folder / "tokenizer_config.json")
    if names := settings.get("model_input_names"):
        return "token_type_ids" in names
    return _family(settings) not in _WITHOUT_TYPES


def read_tokenizer(folder: Path, model_type: str) -> tokenizers.Tokenizer:
    settings = read_settings(folder / "tokenizer_config.json")
    _check(settings, described := (folder / "tokenizer.json").exists(), model_type)
    if described:
        backend = BaseTokenizer.load(folder / "tokenizer.json").backend
    elif (folder / "vocab.txt").exists():
        backend = _rebuilt(tokenizers.BertWordPieceTokenizer(str(folder / "vocab.txt")))
    elif (folder / "vocab.json").exists() and (folder / "merges.txt").exists():
        files = str(folder / "vocab.json"), str(folder / "merges.txt")
        backend = _rebuilt(tokenizers.ByteLevelBPETokenizer(*files, settings.get("add_prefix_space", False)))
        if model_type == "roberta":
            mask = tokenizers.AddedToken("<mask>", lstrip=True, special=True)
            backend.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", mask])
            ends: Any = [(name, backend.token_to_id(name)) for name in ("</s>", "<s>")]
            backend.post_processor = tokenizers.processors.RobertaProcessing(ends[0], ends[1], add_prefix_space=False)
        else:
            backend.add_special_tokens(["<|endoftext|>"])
    else:
        raise UserError("it has no tokenizer.json, no vocab.txt, and no vocab.json with merges.txt")
    if isinstance(normalizer := backend.normalizer, normalizers.BertNormalizer):
        # As in transformers, these settings overrule the tokenizer's own file.
        normalizer.lowercase = settings.get("do_lower_case", normalizer.lowercase)
        normalizer.strip_accents = settings.get("strip_accents", normalizer.strip_accents)
        normalizer.handle_chinese_chars = settings.get("tokenize_chinese_chars", normalizer.handle_chinese_chars)
    if isinstance(splitter := backend.pre_tokenizer, pre_tokenizers.ByteLevel):
        splitter.add_prefix_space = bool(settings.get("add_prefix_space", splitter.add_prefix_space))
    _add_tokens(backend, folder, settings)
    backend.no_padding()
    backend.no_truncation()
    return backend


def _rebuilt(tokenizer: Any) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(tokenizer.to_str())


def _family(settings: dict[str, Any]) -> str:
    return (settings.get("tokenizer_class") or "").removesuffix("Fast").removesuffix("Tokenizer")


def _check(settings: dict[str, Any], described: bool, model_type: str) -> None:
    if (family := _family(settings)) in _IN_PYTHON or (family and not described and family not in _FROM_VOCABULARIES):
        raise UserError(f"its tokenizer_class is {settings['tokenizer_class']}, which is not supported")
    for name, value in _ONLY.items():
        # An encoder's first and last tokens are those of its frame.
        if settings.get(name) not in (None, value) and (model_type == "gpt2" or not name.startswith("add_")):
            raise UserError(f"its tokenizer's {name} is {settings[name]!r:.60}, which is not supported")


def _add_tokens(backend: tokenizers.Tokenizer, folder: Path, settings: dict[str, Any]) -> None:
    added = {number: {"content": text} for text, number in read_settings(folder / "added_tokens.json").items()}
    added |= {int(number): token for number, token in settings.get("added_tokens_decoder", {}).items()}
    for number, token in sorted(added.items()):
        if number not in backend.get_added_tokens_decoder():
            flags = {
                name: token[name]
                for name in ("lstrip", "rstrip", "single_word", "normalized", "special")
                if name in token
            }
            backend.add_tokens([tokenizers.AddedToken(token["content"], **flags)])
            if backend.token_to_id(token["content"]) != number:
                raise UserError(
                    f"its added_tokens give {token['content']!r} the id {number}, which is not the next one"
                )

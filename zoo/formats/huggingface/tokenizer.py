"""A checkpoint's tokenizer, as transformers would build it, and its settings for an export."""

from pathlib import Path

import tokenizers
from tokenizers import normalizers, pre_tokenizers

from ....data.errors import UserError
from ....data.tokenizers.base import BaseTokenizer
from ....data.tokenizers.bert import special_name
from ....data.types import Json
from .files import read_settings

_FROM_VOCABULARIES = "Bert", "DistilBert", "Electra", "MobileBert", "Roberta", "GPT2"
# They split text in Python, which a tokenizer.json does not describe.
_IN_PYTHON = "BertJapanese", "Bertweet", "Phobert", "RoFormer", "RoCBert", "Cpm"
_WITHOUT_TYPES = "PreTrained", "TokenizersBackend", "DistilBert", "Roberta", "XLMRoberta", "MPNet"
_ONLY: dict[str, Json] = {
    "do_basic_tokenize": True,
    "never_split": [],
    "truncation_side": "right",
    "add_bos_token": False,
    "add_eos_token": False,
    "split_special_tokens": False,
    "auto_map": None,
}
_ROLES = {
    "pad_token": ("<pad>", "[PAD]"),
    "unk_token": ("<unk>", "[UNK]"),
    "cls_token": ("<s>", "[CLS]"),
    "sep_token": ("</s>", "[SEP]"),
    "mask_token": ("<mask>", "[MASK]"),
}


def tokenizer_settings(backend: tokenizers.Tokenizer, max_length: int, token_types: bool = False) -> dict[str, Json]:
    """The contents of tokenizer_config.json."""
    settings: dict[str, Json] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": max_length,
        "model_input_names": ["input_ids", *["token_type_ids"] * token_types, "attention_mask"],
    }
    if isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
        settings["add_prefix_space"] = backend.pre_tokenizer.add_prefix_space
    if isinstance(backend.normalizer, normalizers.BertNormalizer):
        settings |= {"do_lower_case": backend.normalizer.lowercase, "strip_accents": backend.normalizer.strip_accents}
    return settings


def encoder_special_tokens(backend: tokenizers.Tokenizer) -> dict[str, str]:
    return {role: name for role, names in _ROLES.items() if (name := special_name(backend, *names))}


def gives_token_types(folder: Path) -> bool:
    settings = read_settings(folder / "tokenizer_config.json")
    if names := settings.get("model_input_names"):
        return "token_type_ids" in names
    return _family(settings) not in _WITHOUT_TYPES


def read_tokenizer(folder: Path, model_type: str, is_decoder: bool) -> tokenizers.Tokenizer:
    settings = read_settings(folder / "tokenizer_config.json")
    _check(settings, described := (folder / "tokenizer.json").exists(), is_decoder)
    if described:
        backend = BaseTokenizer.load(folder / "tokenizer.json").backend
    elif (folder / "vocab.txt").exists():
        backend = _rebuilt(tokenizers.BertWordPieceTokenizer(str(folder / "vocab.txt")))
    elif (folder / "vocab.json").exists() and (folder / "merges.txt").exists():
        files = str(folder / "vocab.json"), str(folder / "merges.txt")
        backend = _rebuilt(tokenizers.ByteLevelBPETokenizer(*files, settings.get("add_prefix_space", False)))
        if model_type in ("roberta", "bart"):
            mask = tokenizers.AddedToken("<mask>", lstrip=True, special=True)
            backend.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", mask])
            ends: list[Json] = [(name, backend.token_to_id(name)) for name in ("</s>", "<s>")]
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
    add_tokens(backend, folder, settings)
    backend.no_padding()
    backend.no_truncation()
    return backend


def _rebuilt(tokenizer: tokenizers.implementations.BaseTokenizer) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(tokenizer.to_str())


def _family(settings: dict[str, Json]) -> str:
    return (settings.get("tokenizer_class") or "").removesuffix("Fast").removesuffix("Tokenizer")


def _check(settings: dict[str, Json], described: bool, is_decoder: bool) -> None:
    if (family := _family(settings)) in _IN_PYTHON or (family and not described and family not in _FROM_VOCABULARIES):
        raise UserError(f"its tokenizer_class is {settings['tokenizer_class']}, which is not supported")
    for name, value in _ONLY.items():
        # An encoder always gets its own first and last tokens.
        if settings.get(name) not in (None, value) and (is_decoder or not name.startswith("add_")):
            raise UserError(f"its tokenizer's {name} is {settings[name]!r:.60}, which is not supported")


def add_tokens(backend: tokenizers.Tokenizer, folder: Path, settings: dict[str, Json]) -> None:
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

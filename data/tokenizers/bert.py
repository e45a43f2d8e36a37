"""The tokenizers of BERT and similar encoders, which put special tokens around one text or two."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from ..errors import UserError
from ..io.text import in_blocks
from ..ragged import Ragged
from ..tallies import Tally
from .base import BaseTokenizer, SpecialTokens
from .learned import without_added_tokens

_SPECIAL = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]


class BertInputs(NamedTuple):
    tokens: Ragged
    second: np.ndarray
    """Where each example's second text starts, or its length if it has none."""


class BertTokenizer(BaseTokenizer):
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        super().__init__(backend)
        self.mask_token = special_name(backend, "<mask>", "[MASK]")
        pair = backend.encode("a", "a")
        runs = groupby(zip(pair.ids, pair.special_tokens_mask, strict=True), key=lambda token: token[1])
        special_runs = [[token for token, _ in run] for special, run in runs if special]
        if len(special_runs) != 3:
            raise UserError("this tokenizer does not put special tokens before, between and after two texts")
        self.prefix_ids, self.separator_ids, self.suffix_ids = special_runs
        pad = backend.token_to_id(special_name(backend, "<pad>", "[PAD]") or "") or 0
        self.special = SpecialTokens(pad, self.prefix_ids[0], (self.suffix_ids[-1],))

    @property
    def mask(self) -> int:
        if (mask := self.backend.token_to_id(self.mask_token or "")) is None:
            raise UserError("this tokenizer has no mask token")
        return mask

    @classmethod
    def learn(cls, lines: Iterable[str], size: int = 8000, min_count: int = 2, lowercase: bool = True) -> Self:
        """Learn a WordPiece vocabulary. `lines` is read twice."""
        backend = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]"))
        backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=False)
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece(cleanup=False)
        counts: Counter[str] = Counter()
        for line in lines:
            counts.update(line)
        common = "".join(character for character, count in counts.most_common(size // 8) if count >= min_count)
        alphabet = sorted(set("".join(backend.normalizer.normalize_str(common).split())))
        trainer = trainers.WordPieceTrainer(
            vocab_size=size,
            min_frequency=min_count,
            # The trainer numbers these in no fixed order, and breaks ties by number.
            special_tokens=_SPECIAL + [f"##{character}" for character in alphabet],
            initial_alphabet=alphabet,
            limit_alphabet=len(alphabet),
            show_progress=False,
        )
        backend.train_from_iterator(lines, trainer)
        backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
        return cls(without_added_tokens(backend))

    def max_text_length(self, max_length: int, pair: bool) -> int:
        """How many tokens of text fit in `max_length` beside the special tokens."""
        return max_length - len(self.prefix_ids) - len(self.suffix_ids) - pair * len(self.separator_ids)

    def add_special_tokens(self, first: Sequence[int], second: Sequence[int] | None = None) -> tuple[list[int], int]:
        """An example's tokens, and the index at which its second text starts."""
        head = [*self.prefix_ids, *first, *(self.suffix_ids if second is None else self.separator_ids)]
        return head + ([] if second is None else [*second, *self.suffix_ids]), len(head)

    def build_inputs(self, examples: Iterable[Sequence[Sequence[int]]], max_length: int, name: str) -> BertInputs:
        """Each example is the ids of one text or two. If it is too long, its longer text is truncated first."""
        blocks, truncated = [], []
        seconds: list[int] = []
        for block in in_blocks(examples):
            sequences = []
            for parts in block:
                room, lengths = self.max_text_length(max_length, len(parts) == 2), [len(part) for part in parts]
                if sum(lengths) > room:
                    truncated.append(len(seconds) + 1)
                    shorter = min(min(lengths), room // 2) if len(parts) == 2 else 0
                    longer = len(parts) == 2 and lengths[1] >= lengths[0]
                    parts = [part[: room - shorter if index == longer else shorter] for index, part in enumerate(parts)]
                tokens, second = self.add_special_tokens(*parts)
                sequences.append(tokens)
                seconds.append(second)
            blocks.append(Ragged.of(sequences))
        problem = f"{name} were truncated to the model's {max_length} tokens"
        Tally(len(truncated), len(seconds), problem, first=min(truncated, default=0)).report()
        return BertInputs(Ragged.joined(blocks), np.array(seconds, np.int32))


def special_name(backend: tokenizers.Tokenizer, *names: str) -> str | None:
    """The spelling that this tokenizer uses. MPNet's vocabulary has both, and only one is an added token."""
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    known = [name for name in reversed(names) if backend.token_to_id(name) is not None]
    return next((name for name in known if name in added), known[0] if known else None)

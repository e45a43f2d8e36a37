"""How a checkpoint asks to be decoded: its generation_config.json, or the same settings in its config.json."""

import logging
from dataclasses import dataclass, field, replace
from typing import Self

from ....data.errors import UserError
from ....data.tokenizers.base import SpecialTokens
from ....data.types import Json
from ...configs.search import Search

log = logging.getLogger("lexax")

_FOLLOWED = "do_sample", "temperature", "top_k", "top_p", "num_beams", "max_new_tokens", "stop_strings"
# Each with the value at which it does nothing.
_UNSUPPORTED: dict[str, Json] = {
    **dict.fromkeys(("repetition_penalty", "typical_p", "num_beam_groups", "length_penalty", "guidance_scale"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "min_length", "min_new_tokens", "penalty_alpha", "min_p"), 0),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "diversity_penalty", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("bad_words_ids", "force_words_ids", "begin_suppress_tokens", "sequence_bias", "constraints")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty", "top_h")),
    **dict.fromkeys(("dola_layers", "watermarking_config")),
    "encoder_repetition_penalty": 1,
    "token_healing": False,
}


@dataclass(frozen=True)
class GenerationConfig:
    theirs: dict[str, Json] = field(default_factory=dict)
    """The settings that change the output, under the names that transformers has for them."""

    @classmethod
    def of(cls, settings: dict[str, Json], vocab_size: int) -> Self:
        known = *_FOLLOWED, *_UNSUPPORTED, "suppress_tokens"
        theirs = {
            name: settings[name] for name in known if settings.get(name) not in (None, [], _UNSUPPORTED.get(name))
        }
        given = settings.get("eos_token_id")
        # GPT-2's own id is often left in the settings of a model whose vocabulary is smaller.
        ends = [end for end in (given if isinstance(given, list) else [given]) if end is not None and end < vocab_size]
        return cls(theirs | ({"eos_token_id": ends[0] if len(set(ends)) == 1 else ends} if ends else {}))

    def special_tokens(self, tokenizers: SpecialTokens) -> SpecialTokens:
        """The tokenizer's special tokens, with this checkpoint's end tokens and suppressed tokens."""
        ends = self.theirs.get("eos_token_id", list(tokenizers.ends))
        suppressed = *tokenizers.suppressed, *self.theirs.get("suppress_tokens", ())
        return replace(tokenizers, ends=tuple(ends) if isinstance(ends, list) else (ends,), suppressed=suppressed)

    def applied_to(self, search: Search) -> Search:
        """Fill in what `search` leaves open. An unsupported setting is refused here, so only generation fails."""
        theirs = self.theirs
        if refused := [name for name in theirs if name in _UNSUPPORTED]:
            raise UserError(
                f"this checkpoint's {refused[0]} is {theirs[refused[0]]!r:.60}, which is not supported. "
                "To generate without it, change generation_config.json in a copy of its folder"
            )
        ours = {"max_new_tokens": theirs.get("max_new_tokens"), "stop": theirs.get("stop_strings")}
        if theirs.get("do_sample") and not search.beam:
            ours |= {
                "temperature": theirs.get("temperature", 1.0),
                "top_k": theirs.get("top_k", 50),
                "top_p": theirs.get("top_p"),
            }
        elif not search.samples:
            ours["beam"] = theirs.get("num_beams")
        if ours := {name: value for name, value in ours.items() if value and not getattr(search, name)}:
            log.info(f"Taking {', '.join(f'{name} = {value}' for name, value in ours.items())} from the checkpoint")
        return replace(search, **ours)  # type: ignore[arg-type]

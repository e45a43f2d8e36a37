"""How a checkpoint asks to be decoded: its generation_config.json, or the same settings in its config.json."""

import logging
from dataclasses import dataclass, field, replace
from typing import Self

from ....data.errors import UserError
from ....data.tokenizers.base import SpecialTokens
from ....data.types import Json
from ...configs.checks import SettingError
from ...configs.search import BeamRule, Search
from .checkpoint import Checkpoint
from .files import read_settings

log = logging.getLogger("lexax")

FILE = "generation_config.json"
RECORD_KEY = "generation_config"
"""Where a fine-tuned run keeps these settings, in the `model` entry of its config.json."""

# Each with the value at which it does nothing.
_FOLLOWED: dict[str, Json] = {
    **dict.fromkeys(("do_sample", "temperature", "top_k", "top_p", "num_beams", "max_new_tokens", "stop_strings")),
    **dict.fromkeys(("max_length", "min_new_tokens", "suppress_tokens", "bad_words_ids", "decoder_start_token_id")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id")),
    **dict.fromkeys(("repetition_penalty", "length_penalty", "num_return_sequences"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "min_length", "min_p"), 0),
    **dict.fromkeys(("early_stopping", "renormalize_logits"), False),
}
_UNSUPPORTED: dict[str, Json] = {
    **dict.fromkeys(("typical_p", "num_beam_groups", "guidance_scale", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "diversity_penalty", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("force_words_ids", "begin_suppress_tokens", "sequence_bias", "constraints", "forced_decoder_ids")),
    **dict.fromkeys(("exponential_decay_length_penalty", "top_h", "dola_layers", "watermarking_config", "max_time")),
    "penalty_alpha": 0,
    "token_healing": False,
}
_DEFAULT_MAX_LENGTH = 20


@dataclass(frozen=True)
class GenerationConfig:
    theirs: dict[str, Json] = field(default_factory=dict)
    """The settings that change the output, under the names that transformers has for them."""

    @classmethod
    def of(cls, settings: dict[str, Json], vocab_size: int) -> Self:
        known = _FOLLOWED | _UNSUPPORTED
        theirs = {name: settings[name] for name, idle in known.items() if settings.get(name) not in (None, [], idle)}
        # GPT-2's own id is often left in the settings of a model whose vocabulary is smaller.
        ends = [end for end in _as_list(settings.get("eos_token_id")) if end < vocab_size]
        return cls(theirs | ({"eos_token_id": ends[0] if len(set(ends)) == 1 else ends} if ends else {}))

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        # Older versions of transformers wrote all their defaults into config.json.
        older = {
            key: value
            for key, value in checkpoint.settings.items()
            if (key, value) != ("max_length", _DEFAULT_MAX_LENGTH)
        }
        return cls.of(read_settings(checkpoint.folder / FILE) or older, checkpoint.module.vocab_size)

    @classmethod
    def from_record(cls, record: dict[str, Json]) -> Self:
        return cls(record.get(RECORD_KEY, {}))

    def as_record(self) -> dict[str, Json]:
        """What to add to a run's `model` entry."""
        return {RECORD_KEY: self.theirs} if self.theirs else {}

    def for_fine_tuning(self, tokenizers: SpecialTokens) -> Self:
        """Without the settings that would make the run refuse to generate, and with the end token that it learns."""
        if dropped := self._unsupported():
            log.warning(f"The run leaves out the checkpoint's {', '.join(dropped)}, which lexax does not support")
        theirs = {name: value for name, value in self.theirs.items() if name not in dropped}
        if tokenizers.ends[0] not in (ends := self.special_tokens(tokenizers).ends):
            theirs["eos_token_id"] = [tokenizers.ends[0], *ends]
        return replace(self, theirs=theirs)

    def exported(self, tokenizers: SpecialTokens) -> dict[str, Json]:
        """The content of generation_config.json."""
        suppressed = list(dict.fromkeys([*tokenizers.suppressed, *self.theirs.get("suppress_tokens", ())]))
        ends = {"eos_token_id": list(tokenizers.ends) if len(tokenizers.ends) > 1 else tokenizers.ends[0]}
        return ends | self.theirs | ({"suppress_tokens": suppressed} if suppressed else {})

    def special_tokens(self, tokenizers: SpecialTokens) -> SpecialTokens:
        """The tokenizer's special tokens, with this checkpoint's start token and end tokens."""
        ends = tuple(_as_list(self.theirs.get("eos_token_id"))) or tokenizers.ends
        return replace(tokenizers, ends=ends, start=self.theirs.get("decoder_start_token_id", tokenizers.start))

    @property
    def banned(self) -> tuple[int, ...]:
        """The tokens that are never written. As in transformers, an end token cannot be a bad word."""
        ends = _as_list(self.theirs.get("eos_token_id"))
        words = [word[0] for word in self.theirs.get("bad_words_ids", ()) if len(word) == 1 and word[0] not in ends]
        return *self.theirs.get("suppress_tokens", ()), *words

    @property
    def forced_end(self) -> int | None:
        return min(_as_list(self.theirs.get("forced_eos_token_id")), default=None)

    @property
    def renormalizes(self) -> bool:
        return bool(self.theirs.get("renormalize_logits"))

    @property
    def outputs(self) -> int:
        return self.theirs.get("num_return_sequences", 1)

    def length_bounds(self, prompt_length: int) -> tuple[int, int | None]:
        """The fewest and the most new tokens by `min_length` and `max_length`, which count the prompt too."""
        fewest, most = self.theirs.get("min_length", 0), self.theirs.get("max_length")
        return max(fewest - prompt_length, 0), None if most is None else most - prompt_length

    def applied_to(self, search: Search, decoder_only: bool = True, beam_rule: BeamRule = "gnmt") -> Search:
        """Fill in what `search` leaves open. An unsupported setting is refused here, so only generation fails."""
        theirs = self.theirs
        if refused := self._unsupported():
            raise self._refusal(refused[0])
        same = "max_new_tokens", "min_new_tokens", "repetition_penalty", "no_repeat_ngram_size"
        ours = {name: theirs.get(name) for name in same} | {"stop": theirs.get("stop_strings")}
        if self.forced_end is not None:
            ours["force_end"] = True
        if "forced_bos_token_id" in theirs and search.first_tokens is None:
            if decoder_only:
                raise self._refusal("forced_bos_token_id", " for a language model")
            ours["first_tokens"] = (theirs["forced_bos_token_id"],)
        if not decoder_only:  # The prompt of a decoder is its start token.
            fewest, most = self.length_bounds(1)
            ours["min_new_tokens"] = theirs.get("min_new_tokens", fewest or None)
            ours["max_new_tokens"] = theirs.get("max_new_tokens", most)

        if theirs.get("do_sample") and not search.beam:
            if theirs.get("num_beams", 1) > 1 and not search.samples:
                raise self._refusal("num_beams", " together with do_sample. Choose --beam or --temperature")
            ours |= {name: theirs.get(name) for name in ("top_p", "min_p")}
            ours |= {"temperature": theirs.get("temperature", 1.0), "top_k": theirs.get("top_k", 50) or None}
        elif not search.samples:
            ours["beam"] = theirs.get("num_beams")
        if beam_rule == "transformers":
            ours |= {name: theirs.get(name) for name in ("length_penalty", "early_stopping")}
        elif (
            "length_penalty" in theirs and search.length_penalty is None and (search.beam or ours.get("beam") or 1) > 1
        ):
            raise self._refusal("length_penalty", ", as this model's beams have another formula. Give --length-penalty")

        if ours := {name: value for name, value in ours.items() if value is not None and getattr(search, name) is None}:
            log.info(f"Taking {', '.join(f'{name} = {value}' for name, value in ours.items())} from the checkpoint")
        try:
            return replace(search, **ours)  # type: ignore[arg-type]
        except (SettingError, TypeError) as error:
            raise UserError(f"this checkpoint's generation settings cannot be used: {error}") from None

    def _unsupported(self) -> list[str]:
        phrases = any(len(word) != 1 for word in self.theirs.get("bad_words_ids", ()))
        return [name for name in self.theirs if name in _UNSUPPORTED or (name == "bad_words_ids" and phrases)]

    def _refusal(self, name: str, when: str = "") -> UserError:
        return UserError(
            f"this checkpoint's {name} is {self.theirs[name]!r:.60}, which is not supported{when}. "
            f"To generate without it, change {FILE} in a copy of its folder"
        )


def _as_list(ids: Json) -> list[int]:
    return [each for each in (ids if isinstance(ids, list) else [ids]) if each is not None]

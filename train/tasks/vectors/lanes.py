"""How many lanes a run of word or document vectors takes, and how often they merge."""

import logging

import jax

from ....data.errors import UserError
from ....data.io.threads import cores
from ...recipes.vectors import MAX_LANES, WindowRecipe

log = logging.getLogger("lexax")

_MOST_BETWEEN_MERGES = 2**20  # words, in all lanes
_LANE_WORDS = 2**14
"""By default a lane reads at least this many between merges. With fewer, merging would take most of the time."""
_LEAST_LANE_WORDS = 2**12


def choose_lanes(recipe: WindowRecipe, words: int, epochs: int) -> dict[str, int]:
    """`lanes`, and the `lane_words` that each reads between merges, for a corpus of so many `words`."""
    between_merges = min(words * epochs // recipe.least_merges, _MOST_BETWEEN_MERGES)
    one_cpu = jax.default_backend() == "cpu" and not (recipe.mesh or recipe.cluster or (recipe.devices or 1) > 1)
    least_words = max(_LANE_WORDS, 8 * (recipe.batch_words or 0))
    most = min(cores(), MAX_LANES, between_merges // least_words) if one_cpu and recipe.takes_lanes else 1
    lanes = recipe.lanes or max(most, 1)
    if lanes > 1 and words < (needed := lanes * _LEAST_LANE_WORDS):
        raise UserError(f"--lanes {lanes} needs {needed:,} words, and this corpus has {words:,}")
    if lanes > 1 and not recipe.lanes:
        log.info(f"Chose --lanes {lanes} for this corpus and these cores")
    return {"lanes": lanes, "lane_words": max(between_merges // lanes, _LEAST_LANE_WORDS)}

"""One warning for a job that works in blocks."""

import pytest

from lexax.data import UserError
from lexax.data.tallies import Tally, tallies_summed


def test_blocks_are_counted_together(messages):
    with tallies_summed():
        for affected, first in (0, 0), (2, 4), (1, 1):
            Tally(affected, 10, "lines are long", first=first).report()
    assert messages.messages == ["3 of 30 lines are long, the first being number 14"]


def test_a_block_of_only_bad_inputs_is_an_error_only_if_all_are(messages):
    with tallies_summed():
        Tally(2, 2, "are bad", "a.jpg", fatal=True).report()
        Tally(0, 1, "are bad", fatal=True).report()
    assert messages.messages == ["2 of 3 are bad, such as a.jpg"]
    with pytest.raises(UserError, match="2 of 2 are bad"), tallies_summed():
        Tally(2, 2, "are bad", fatal=True).report()

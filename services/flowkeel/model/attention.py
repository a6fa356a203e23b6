"""Why a run needs a person, as bits."""

from typing import Final

WAITS_FOR_INPUT: Final = 1  # an open approval, clarification or compensation approval
OWES_UNDO: Final = 2  # a compensation that is unfinished, held or partial
DEAD_LETTER: Final = 4
SET_ASIDE: Final = 8  # the scheduler cannot read it, or failed on it

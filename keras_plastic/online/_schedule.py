"""After how many labels a learner fits its scale anew, and updates its network."""

import dataclasses

from keras_plastic.online._scale import LATEST_ROWS

_MOST_BETWEEN_REFITS = 512
_ROWS_AFTER_A_CHANGE = 16
_FEATURES_FOR_A_ROW = 8  # a refit of wide rows is slow, so it waits a row for every so many
_FIRST_UPDATE = 8
_ROWS_BETWEEN_CHECKS = 64  # of the scale; with a network, it is checked at each update


@dataclasses.dataclass
class Schedule:
    """Refits are frequent at the start and after a change, and then ever rarer.

    Attributes:
        update_every: None without a network.
        learned: How many labels there have been.
        settled_since: The start, or a little before the last change.
        far_labels: How many of the latest, without a break, lay beyond the scale's bounds.
        earliest_refit: However much the inputs change.
        next_refit, next_pause: A pause is when anything but a row's own work is done.
    """

    update_every: int | None
    learned: int = 0
    settled_since: int = 0
    far_labels: int = 0
    earliest_refit: int = 0
    next_refit: int = 1
    next_pause: int = 1

    def refit_is_due(self) -> bool:
        return self.learned >= self.next_refit

    def update_is_due(self, *, after_refit: bool) -> bool:
        assert self.update_every
        is_early = self.learned < _MOST_BETWEEN_REFITS
        is_regular = self.learned % self.update_every == 0
        return is_regular or (after_refit and is_early and self.learned >= _FIRST_UPDATE)

    def note_label(self, *, is_far: bool, lateness: int) -> None:
        """With late labels, a level is worth following only if it outlasts their delay."""
        self.far_labels = self.far_labels + 1 if is_far else 0
        if 2 * (self.far_labels - lateness) > LATEST_ROWS:
            self.far_labels = 0
            self.earliest_refit = 0  # until then, no prediction could reach the new level
            self.unsettle(now=True)

    def unsettle(self, *, now: bool) -> None:
        """Brings the next refits forward, for rows that have left the scale or have new columns."""
        self.settled_since = max(0, self.learned - _ROWS_AFTER_A_CHANGE)
        soon = self.learned if now else self.learned + _ROWS_AFTER_A_CHANGE // 2
        self.next_refit = min(self.next_refit, max(soon, self.earliest_refit))
        self.next_pause = min(self.next_pause, self.next_refit)

    def note_refit(self, features: int) -> None:
        least = min(features // _FEATURES_FOR_A_ROW, self.learned // 2)
        rows = max(1, least, (self.learned - self.settled_since) // 2)
        self.earliest_refit = self.learned + least
        self.next_refit = self.learned + min(rows, _MOST_BETWEEN_REFITS)

    def note_pause(self) -> None:
        period = self.update_every or _ROWS_BETWEEN_CHECKS
        self.next_pause = min(self.next_refit, self.learned + period - self.learned % period)

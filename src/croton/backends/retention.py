"""How long the working memory of large calls is kept.

A lone large call gives its memory back as it ends. Once large calls recur, memory is given back when it has not been
needed for a number of calls, the *patience*, which covers the gaps seen between them. A call *needs* memory if it asks
for a good part of the most that was asked for. The CPU's runtime does this natively for each frame.
"""

from __future__ import annotations

LARGE_WORKSPACE_BYTES = 1 << 25
NEEDED_SHARE = 4  # a quarter
LEAST_PATIENCE, LONGEST_GAP = 32, 4096  # in calls
NEVER = -(1 << 62)


class Retention:
    """For a device's pool, which all its functions share."""

    def __init__(self) -> None:
        self._clock = self._patience = self._most_asked = 0
        self._last_large = self._last_needed = NEVER

    def has_expired(self, asked: int) -> bool:
        """Count a call that asked for so many bytes, and say whether the memory should now be given back."""
        self._clock += 1
        if asked >= LARGE_WORKSPACE_BYTES:
            gap, self._last_large = self._clock - self._last_large, self._clock
            self._patience = max(self._patience, gap * 2 + LEAST_PATIENCE) if gap <= LONGEST_GAP else 0
            if asked >= self._most_asked // NEEDED_SHARE:
                self._most_asked, self._last_needed = max(self._most_asked, asked), self._clock
        if not self._most_asked or self._clock - self._last_needed < self._patience:
            return False
        self._most_asked = 0
        return True

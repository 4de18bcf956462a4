"""Where the time went, where it ran, and what to change."""

from typing import TYPE_CHECKING, Any

from croton.profiling.record import Profile, ProfileError
from croton.profiling.recording import record

if TYPE_CHECKING:
    from croton.profiling.stats import ProfileStats

__all__ = ["Profile", "ProfileError", "ProfileStats", "record"]


def __getattr__(name: str) -> Any:
    """`import croton` does not wait for the analysis that `ProfileStats` needs."""
    if name != "ProfileStats":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from croton.profiling.stats import ProfileStats

    return ProfileStats

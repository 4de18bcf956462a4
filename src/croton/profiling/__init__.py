"""Where the time went, where it ran, and what to change."""

from croton.profiling.record import Profile, ProfileError
from croton.profiling.stats import ProfileStats

__all__ = ["Profile", "ProfileError", "ProfileStats"]

"""Where the time went, where it ran, and what to change."""

"""Back ends: each runs a scheduled program on one kind of device. Internal."""

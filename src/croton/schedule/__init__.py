"""Graph to program: placing work by demand, fusing it into kernels, ordering those, and planning buffers. Internal."""

from croton.schedule.scheduler import schedule

__all__ = ["schedule"]

"""Running a function on a GPU."""

from croton.compile.device.runner import DeviceRunner

__all__ = ["DeviceRunner"]

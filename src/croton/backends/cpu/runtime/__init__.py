"""The native code that all programs share. It is compiled once for each machine, cached, and never unloaded."""

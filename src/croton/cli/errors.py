"""How a command refuses."""


class CommandError(Exception):
    """A fault in what the user asked for: one line on standard error, and exit status 2."""

"""The ways in which a call can fail, as data that compiled code can hold and that advice can be chosen by."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

_CAUSE = "croton_failure"


class Fault(NamedTuple):
    """Up to two integers fill the `{}` of the message. Its `{number}` is the first times two to the second."""

    error: type[BaseException]
    message: str

    def text(self, details: Sequence[int]) -> str:
        return self.message.format(*details, number=math.ldexp(*details) if "{number" in self.message else None)

    def exception(self, *details: int) -> BaseException:
        """The built-in exception that users catch. `failure_of` gives its cause back."""
        error = self.error(self.text(details))
        setattr(error, _CAUSE, (self, details))
        return error


MISMATCH = Fault(ValueError, "Shapes do not match: an axis of length {} meets one of length {}.")
OUT_OF_RANGE = Fault(IndexError, "Index {} is out of range for an axis of length {}.")


class Site(NamedTuple):
    """A place where compiled code can fail. `origins` are positions in the user's graph."""

    fault: Fault
    origins: tuple[int, ...]


class Failure(Exception):
    """Compiled code stopped at a site. `function` turns this into the error that the user sees."""

    def __init__(self, site: Site, details: Sequence[int]) -> None:
        super().__init__(site.fault.text(details))
        self.site, self.details = site, details


def failure_of(error: BaseException) -> Failure | None:
    """The fault behind an exception that `Fault.exception` made."""
    cause: tuple[Fault, Sequence[int]] | None = vars(error).get(_CAUSE)
    return None if cause is None else Failure(Site(cause[0], ()), cause[1])

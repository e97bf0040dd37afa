"""Errors and warnings."""

import os
import sys
import warnings

from ._native import ConverterError

__all__ = ["ConverterError", "ConverterWarning", "warn"]


class ConverterWarning(UserWarning):
    """The model converted, but something about the result needs attention."""


def warn(message: str) -> None:
    """Warns at the user's line, however deep in this package the cause is."""
    level = 1
    package = os.path.dirname(__file__)
    while os.path.dirname(sys._getframe(level - 1).f_code.co_filename) == package:
        level += 1
    warnings.warn(message, ConverterWarning, stacklevel=level)

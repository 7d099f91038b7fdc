"""Users' own functions, as the command line names them."""

import pkgutil
from typing import Any

from lightloop.errors import InputError


def imported(named: Any) -> Any:
    """Import the object that the text MODULE:FUNCTION names. Any other value is returned as is."""
    try:
        return pkgutil.resolve_name(named) if isinstance(named, str) else named
    except (AttributeError, ImportError, ValueError) as error:
        raise InputError(
            f"cannot import {named} ({error}); give MODULE:FUNCTION, with its folder in PYTHONPATH"
        ) from error

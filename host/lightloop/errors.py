"""The errors that Lightloop raises on purpose. Each message names a cause and a remedy."""

import sys


class LightloopError(Exception):
    """The base class; the command line prints these as one line."""


class InputError(LightloopError, ValueError):
    """A setting, an array or a file cannot be used as given."""


class DeviceError(LightloopError, RuntimeError):
    """A device is missing, is not the expected one, or failed while it worked."""


def not_fitted(message: str) -> InputError:
    """An `InputError` that is also scikit-learn's `NotFittedError`, if that has been imported."""
    if (exceptions := sys.modules.get("sklearn.exceptions")) is None:
        return InputError(message)
    pickled = {"__reduce__": lambda _: (not_fitted, (message,))}
    error: InputError = type("NotFittedError", (InputError, exceptions.NotFittedError), pickled)(
        message
    )
    return error


def needs_extra(user: str, error: ModuleNotFoundError, extra: str) -> str:
    """The message for a missing package that one of the project's extras installs."""
    return (
        f"{user} needs the package {error.name}; in the Lightloop folder, "
        f"run pip install '.[{extra}]'"
    )

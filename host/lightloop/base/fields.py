"""Dataclasses whose fields say what they mean and may be.

Checks, command-line options, signatures and `help()` all come from that one definition.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields
from difflib import get_close_matches
from inspect import Parameter, Signature
from numbers import Real
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from lightloop.errors import InputError

#: Values by setting, on their way to a record. A setting that is still open is absent.
Choices = dict[str, Any]
#: The default of a setting that is always chosen to suit the data or the bench.
AUTOMATIC: Any = MISSING

F = TypeVar("F", bound="Fields")
T = TypeVar("T")


class Spec(NamedTuple):
    """What a setting means and may be. A default that is not allowed means that it is off."""

    default: Any
    meaning: str
    kind: type = object  # a tuple is a list of numbers, and an object is the caller's to check
    allowed: Any = ()  # a number's least and greatest value, or the choices, or a table of them
    usually: str = ""  # what happens if it is left out, where the default does not say

    def __str__(self) -> str:
        if self.kind in (int, float):
            return "a {}number from {} to {}".format("whole " * (self.kind is int), *self.allowed)
        words = {bool: "true or false", tuple: "a list of numbers, such as 2,1", object: ""}
        return words.get(self.kind, f"one of {', '.join(map(str, self.allowed))}")

    @property
    def when_left_out(self) -> str:
        if self.usually or self.default is AUTOMATIC:
            return self.usually
        return "none" if self.parse(self.default) is None else str(self.default)

    def parse(self, value: Any) -> Any:
        """Convert the value to this setting's plain type. Returns None if it is not allowed."""
        if self.kind is object:
            return None if isinstance(value, str) and not value else value
        if self.kind is tuple:
            with suppress(TypeError, ValueError):
                words = value.replace(",", " ").split() if isinstance(value, str) else value
                is_single = isinstance(value, Real) and not isinstance(value, bool)
                return tuple(map(float, [value] if is_single else words)) or None
            return None
        if self.kind in (int, float):
            low, high = self.allowed
            fits = isinstance(value, Real) and not isinstance(value, bool) and low <= value <= high
            return self.kind(value) if fits and (self.kind is float or value % 1 == 0) else None
        if not isinstance(value, self.kind) or (self.allowed and value not in self.allowed):
            return None
        if isinstance(self.allowed, Mapping):  # names that share an entry are saved as the first
            return next(name for name, each in self.allowed.items() if each is self.allowed[value])
        return self.kind(value)


def setting(default: Any, meaning: str, *allowed: Any, usually: str = "") -> Any:
    """Make a dataclass field that carries its `Spec`. `allowed` may be a table of choices."""
    kind, choices = type((*allowed, default)[0]), allowed
    if kind is dict:
        kind, choices = str, allowed[0]
    elif kind is str and not allowed:
        kind = object
    return field(default=default, metadata={"spec": Spec(default, meaning, kind, choices, usually)})


@dataclass(frozen=True)
class Fields:
    """A record in which every field has a value, checked against its `Spec`."""

    noun: ClassVar[str] = "setting"
    subject: ClassVar[str] = "{name}"  # of the sentence that refuses a value

    def __post_init__(self) -> None:
        for name, spec in self.specs().items():
            value = getattr(self, name)
            if type(value) is not type(spec.default) or value != spec.default:
                object.__setattr__(self, name, self._parsed(name, spec, value))

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        return {each.name: each.metadata["spec"] for each in fields(cls)}

    @classmethod
    def defaults(cls) -> Choices:
        return {each.name: each.default for each in fields(cls) if each.default is not AUTOMATIC}

    @classmethod
    def like(cls, name: str, default: Any, usually: str = "") -> Any:
        """Copy one of this class's fields with another default, for use in another class."""
        spec = cls.specs()[name]._replace(default=default, usually=usually)
        return field(default=default, metadata={"spec": spec})

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Choices:
        """Check the settings that a user gave, and return plain values. None counts as left out."""
        specs = cls.specs()
        for name in given:
            if name not in specs:
                known = get_close_matches(name.lower(), specs, 1) or specs
                raise InputError(f"unknown {cls.noun} {name!r}; use {', '.join(known)}")
        return {n: cls._parsed(n, specs[n], v) for n, v in given.items() if v is not None}

    @classmethod
    def of(cls: type[F], choices: Mapping[str, Any]) -> F:
        """Build a record from those choices that are fields of this class."""
        return cls(**{name: choices[name] for name in cls.specs() if name in choices})

    @classmethod
    def refuse_unused(cls, given: Mapping[str, Any], names: Iterable[str], cause: str) -> None:
        """Refuse any of these settings that was given a value other than its default."""
        for name in names:
            if given.get(name, default := cls.specs()[name].default) != default:
                raise InputError(f"{name} would have no effect, since {cause}; leave it out")

    def chosen(self) -> Choices:
        """Return the values by name, without the settings that are off."""
        return {name: value for name, value in self.as_json().items() if value is not None}

    def as_json(self) -> dict[str, Any]:
        """Return the values by name, with None for a setting that is off."""
        return {name: spec.parse(getattr(self, name)) for name, spec in self.specs().items()}

    @classmethod
    def _parsed(cls, name: str, spec: Spec, value: Any) -> Any:
        if (parsed := spec.parse(value)) is None:
            subject = cls.subject.format(name=name, meaning=spec.meaning)
            raise InputError(f"{subject} must be {spec}, not {value!r:.60}")
        return parsed


class Keyworded:
    """A class that takes its settings as keywords, so that assigning to one would do nothing."""

    __signature__: ClassVar[Signature]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__signature__.parameters and name != "progress":
            how = "call set_params" if hasattr(self, "set_params") else "make another network"
            raise InputError(f"assigning to {name} would have no effect; {how} with {name}=...")
        super().__setattr__(name, value)


def documented(specs: Mapping[str, Spec], positional: int = 0) -> Callable[[type[T]], type[T]]:
    """Show a class's keywords to `help()` and `inspect.signature`.

    The first `positional` are required. Of the rest, one that has no fixed default shows None.
    """
    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in specs][:positional]
    for name, spec in list(specs.items())[positional:]:
        default = None if spec.usually else spec.parse(spec.default)
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))

    def decorate(cls: Any) -> Any:
        cls.__signature__ = Signature(parameters)
        return explained(cls, specs)

    return decorate


def explained(cls: type[T], specs: Mapping[str, Spec] | None = None) -> type[T]:
    """Add the meaning of each keyword to a class's docstring; by default, of its own fields."""
    lines = [inspect.cleandoc(cls.__doc__ or ""), "", "Parameters", "----------"]
    for name, spec in (specs or cast(Fields, cls).specs()).items():
        facts = str(spec), spec.when_left_out and f"default {spec.when_left_out}"
        lines += [f"{name} : {'; '.join(filter(None, facts))}", f"    {spec.meaning}"]
    cls.__doc__ = "\n".join(lines)
    return cls

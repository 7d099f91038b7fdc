"""Dataclasses whose fields say what they mean and may be. Options and checks come from that."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from numbers import Real
from typing import Any, ClassVar, NamedTuple, TypeVar

from lightloop.errors import InputError

R = TypeVar("R", bound="Ruled")


class Rule(NamedTuple):
    """What a setting means and may be."""

    meaning: str
    kind: type
    allowed: tuple[Any, ...]  # the choices, or a number's least and greatest value

    def __str__(self) -> str:
        if self.kind is bool:
            return "true or false"
        if self.kind is str:
            return f"one of {', '.join(self.allowed)}" if self.allowed else "text"
        return "a {}number from {} to {}".format("whole " * (self.kind is int), *self.allowed)

    def accepts(self, value: Any) -> bool:
        if self.kind in (bool, str):
            return isinstance(value, self.kind) and (value in self.allowed or not self.allowed)
        if isinstance(value, bool) or not isinstance(value, Real):
            return False
        low, high = self.allowed
        return bool(low <= value <= high) and (self.kind is float or value % 1 == 0)


def ruled(default: Any, meaning: str, *allowed: Any) -> Any:
    """A dataclass field that carries its `Rule`. With nothing `allowed`, it takes any text."""
    kind = type(allowed[0]) if allowed else str
    return field(default=default, metadata={"rule": Rule(meaning, kind, allowed)})


@dataclass(frozen=True)
class Ruled:
    """Checks each `ruled` field. One whose default is None may stay None."""

    noun: ClassVar[str] = "setting"

    def __post_init__(self) -> None:
        for name, rule in self.rules().items():
            value = getattr(self, name)
            if value is None and getattr(type(self), name) is None:
                continue
            if not rule.accepts(value):
                raise InputError(f"{name} must be {rule}, not {value!r}")
            # NumPy's scalars would not go into JSON.
            object.__setattr__(self, name, rule.kind(value))

    @classmethod
    def rules(cls) -> dict[str, Rule]:
        return {each.name: each.metadata["rule"] for each in fields(cls)}

    @classmethod
    def like(cls, name: str, default: Any) -> Any:
        """This class's field with another default, for a subclass."""
        return field(default=default, metadata={"rule": cls.rules()[name]})

    @classmethod
    def named(cls: type[R], values: Mapping[str, Any]) -> R:
        """Like the constructor, with a hint for a misspelt name."""
        rules = cls.rules()
        for name in values:
            if name not in rules:
                known = get_close_matches(name.lower(), rules, 1) or rules
                raise InputError(f"unknown {cls.noun} {name!r}; use {', '.join(known)}")
        return cls(**values)

    def with_defaults(self: R, **defaults: Any) -> R:
        """A copy, with the fields that are still None filled in."""
        return replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})

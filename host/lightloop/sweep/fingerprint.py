"""Tells whether a user's function or open device has changed, without calling it.

A call might drive a bench, and would be noisy. So the digest covers the function's code, the values
that it reads, and the user's other functions that it calls. What that code assigns or appends to is
its state, and is left out.
"""

import dis
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from inspect import getattr_static
from numbers import Number
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from lightloop.base.arrays import sha256
from lightloop.device.instrument import Instrument
from lightloop.device.interface import Device

_PLAIN = (Number, str, bytes, PurePath, np.generic, type(None))
_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")


def fingerprint(value: Any) -> str:
    """A digest that is the same in every process of one version of Python."""
    if isinstance(value, Instrument):
        value = tuple(v for v in vars(value).values() if callable(v) or isinstance(v, float | bool))
    elif isinstance(value, Device):
        # A modelled bench's load stands for its true values. A board's changes at every boot.
        value = value.board.name, value.load_id if value.clock() is not None else None
    reader, names = _Reader(), -1
    while names < len(reader.mentioned) + len(reader.assigned):  # new names change what counts
        names = len(reader.mentioned) + len(reader.assigned)
        words = list(reader.words(value, {}))
    return hashlib.sha256(repr(words).encode()).hexdigest()[:16]


class _Reader:
    """Of an object or a module, it reads only the attributes that the code mentions."""

    def __init__(self) -> None:
        self.mentioned = {"__call__", "__wrapped__", "fget"}
        self.assigned: set[str] = set()
        self._package = ""  # that of the first function met

    def words(self, value: Any, seen: dict[int, Any]) -> Iterator[object]:
        if isinstance(value, _PLAIN):
            yield str(value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            yield value.shape, sha256(np.atleast_1d(value))
        elif isinstance(value, tuple):
            yield [word for part in value for word in self.words(part, seen)]
        elif id(value) not in seen:
            seen[id(value)] = value  # which also keeps its id from being used again
            yield from self.words(tuple(self._parts(value)), seen)

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, list):
            return [] if "append" in self.mentioned else value
        if isinstance(value, dict):
            return value.items()
        if isinstance(value, set | frozenset):
            return sorted(str(each) for each in value if isinstance(each, _PLAIN))
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, BuiltinFunctionType | np.ufunc):
            return [value.__name__]
        if isinstance(value, ModuleType) and not self._is_own(vars(value)):
            return [value.__name__]
        return type(value).__name__, *self._attributes(value)

    def _attributes(self, value: Any) -> Iterator[Any]:
        for name in sorted(self.mentioned - self.assigned):
            declared = getattr_static(type(value), name, None)
            if isinstance(declared, cached_property):
                yield declared.func
            elif isinstance(declared, MemberDescriptorType):  # a slot
                yield getattr(value, name, None)
            else:
                yield getattr_static(value, name, None)

    def _function(self, function: FunctionType) -> Iterable[Any]:
        self._package = self._package or _package(function.__globals__)
        if not self._is_own(function.__globals__):
            return [function.__qualname__]
        code, steps = function.__code__, list(_steps(function.__code__))
        self.mentioned |= {step.argval for step in steps if step.opname in _LOADS}
        self.assigned |= {step.argval for step in steps if step.opname in _STORES}
        used = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
        scope = {name: function.__globals__.get(name) for name in used}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                scope[name] = cell.cell_contents
        read = (value for name, value in scope.items() if name not in self.assigned)
        return code, function.__defaults__, function.__kwdefaults__, *read

    def _is_own(self, module: dict[str, Any]) -> bool:
        """Whether a module is the user's, and no library that was installed."""
        file, package = module.get("__file__") or "", _package(module)
        installed = "-packages" in file or package in sys.stdlib_module_names
        return package == self._package or not installed


def _package(module: dict[str, Any]) -> str:
    return str(module.get("__name__")).partition(".")[0]


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)

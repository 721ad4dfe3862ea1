"""What tools and hooks meet in place of a part of a result that was not stored."""

from typing import Any, NoReturn

from pydantic import SecretStr

from planrail import values
from planrail.errors import InputError, ToolFailed

_WHY = "a secret, or a field that its model leaves out of JSON, is never stored"
_REMEDY = "Return an id to look it up by, or read a secret with context.secret(name)."


class WithheldSecret(SecretStr):
    """A secret field that raises when it is read, so that the rest of its model stays usable."""

    def __init__(self, name: str) -> None:
        super().__init__(values.placeholder(name))
        self._name = name

    def get_secret_value(self) -> NoReturn:
        raise InputError(f'"{self._name}" cannot be read: {_WHY}.', _REMEDY)

    def _display(self) -> str:
        return values.placeholder(self._name)


class Withheld(WithheldSecret):
    """A field of any type that raises when it is used."""

    def _refuse(self, *_: Any) -> NoReturn:
        self.get_secret_value()

    __eq__ = __hash__ = __format__ = __str__ = __iter__ = __getitem__ = __int__ = __float__ = _refuse

    def __repr__(self) -> str:
        return self._display()


def with_withheld(value: Any) -> Any:
    """Copies plain JSON, so that each placeholder in it raises when it is used."""
    return values.map_leaves(value, _as_withheld)


def _as_withheld(value: Any) -> Any:
    name = values.withheld_name(value)
    return Withheld(name) if name and value == values.placeholder(name) else value


def refuse_withheld(argument: str, value: Any) -> None:
    if name := values.withheld_name(value):
        raise ToolFailed(f'Argument {argument} needs "{name}" from an earlier value, but {_WHY}. {_REMEDY}')

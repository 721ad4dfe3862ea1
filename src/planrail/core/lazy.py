"""Values that are worked out when they are first read, so that what nobody reads costs nothing."""

from collections import UserDict
from collections.abc import Callable, ItemsView, Iterator, ValuesView
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Deferred(Generic[T]):
    """`compute` must use nothing that may change, since it can be called at any time and in any thread."""

    compute: Callable[[], T]


class LazyField(Generic[T]):
    """A dataclass field that also takes a Deferred."""

    def __init__(self, default: T) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self._default
        if type(vars(instance)[self._name]) is Deferred:
            vars(instance)[self._name] = vars(instance)[self._name].compute()
        value: T = vars(instance)[self._name]
        return value

    def __set__(self, instance: object, value: T | Deferred[T]) -> None:
        vars(instance)[self._name] = value


class LazyDict(UserDict[str, Any]):
    """Some of whose values are Deferred."""

    @classmethod
    def of(cls, data: dict[str, Any]) -> "LazyDict":
        made = cls()
        made.data = data.copy()
        return made

    def __getitem__(self, key: str) -> Any:
        if type(self.data[key]) is Deferred:
            self.data[key] = self.data[key].compute()
        return self.data[key]

    def __reversed__(self) -> Iterator[str]:
        return reversed(self.data)

    def __repr__(self) -> str:
        return repr(self._computed())

    def values(self) -> ValuesView[Any]:
        return self._computed().values()

    def items(self) -> ItemsView[str, Any]:
        return self._computed().items()

    def _computed(self) -> dict[str, Any]:
        return {key: self[key] for key in self.data}

"""What the runtime hands to a tool, and what a tool's hooks hand back."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from planrail.errors import InputError, ToolFailed
from planrail.text import printable

DEFAULT_TENANT = "default"


@dataclass(frozen=True)
class Principal:
    """Who starts a run or answers a request."""

    name: str
    roles: Sequence[str] = ()
    permissions: Sequence[str] = ()
    tenant: str = DEFAULT_TENANT

    def __post_init__(self) -> None:
        for option in ("roles", "permissions"):
            given = getattr(self, option)
            object.__setattr__(self, option, (given,) if isinstance(given, str) else tuple(given))

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "roles": list(self.roles), "permissions": list(self.permissions)}


def named(person: Principal) -> Principal:
    for name, what in ((person.name, "person"), (person.tenant, "tenant")):
        if not name.strip() or printable(name) != name:
            raise InputError(f'"{printable(name)}" cannot be the name of a {what}.', "Give a name.")
    return replace(person, name=person.name.strip())


@dataclass(frozen=True)
class StepContext:
    """Annotate a parameter of a tool or a hook with this class to receive it. Planners never see that parameter."""

    run_id: str
    step: str
    idempotency_key: str
    attempt: int
    principal: Principal
    cancellation: threading.Event = field(default_factory=threading.Event, repr=False)
    deps: Any = field(default=None, repr=False, compare=False, kw_only=True)  # as given to run, start or resume
    tool: str = field(default="", kw_only=True)
    conversation: str | None = field(default=None, kw_only=True)  # its id, if the call belongs to one
    _requested: Any = field(default=None, repr=False, kw_only=True)  # the arguments before the tool's validators
    _given: frozenset[str] = field(default=frozenset(), repr=False, kw_only=True)  # the arguments that are no defaults
    _may_have_acted: bool = field(default=False, repr=False, kw_only=True)  # an earlier attempt at this call
    _secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    _meter: Any = field(default=None, repr=False)  # for a built-in tool that calls a model, on the run's budget

    @property
    def cancelled(self) -> bool:
        """Whether the call should stop: its time is up, or the run no longer wants it."""
        return self.cancellation.is_set()

    def secret(self, name: str) -> str:
        if name not in self._secrets:
            raise ToolFailed(f'The secret "{name}" is not set. List it under secrets, and set it in the environment.')
        return self._secrets[name]


@dataclass(frozen=True)
class Happened:
    """What `reconcile` returns to say that the call took effect, when the result alone (None) would not."""

    result: Any = None

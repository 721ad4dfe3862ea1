"""Generated pydantic types, through approval, call, hooks and restarts. Each operation has a new runtime."""

import dataclasses
import enum
import itertools
import random
import uuid
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    StringConstraints,
    TypeAdapter,
    computed_field,
    create_model,
)
from support import Host, everything_stored, step

from planrail import InputError, tool

HIDDEN = "made-up-word"


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclasses.dataclass
class Kind:
    """A type, a source of JSON for it, and the test's own account of how one of its values reads as JSON."""

    hint: Any
    given: Callable[[], Any]
    shown: Callable[[Any], Any] = lambda value: value


class Types:
    """Draws types. With `changing`, validators depend on `rate` and `is_open`, which change after the approval."""

    def __init__(self, seed, *, changing):
        self.random, self.changing = random.Random(seed), changing
        self.rate, self.is_open, self.names = 2, True, itertools.count()

    def number(self):
        return self.random.randrange(1, 50)

    def scale(self, number):
        assert self.is_open
        return number * self.rate

    def leaf(self):
        number, pick = self.number, self.random.choice
        kinds = [
            Kind(int, number),
            Kind(str, lambda: pick(["", "é", "1", "null"])),
            Kind(Decimal, lambda: f"{number()}.10", str),
            Kind(date, lambda: str(date(2031, 1, 1) + timedelta(number())), str),
            Kind(Path, lambda: f"a//{number()}", str),
            Kind(Size, lambda: pick(["small", "large"]), lambda size: size.value),
            Kind(bytes, lambda: pick(["text", "aGk="]), bytes.decode),
            Kind(frozenset[str], lambda: self.random.sample("abcdef", 3), sorted),
            Kind(Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True)], lambda: " ab "),
        ]
        changing = [
            Kind(Annotated[int, AfterValidator(self.scale)], number),
            Kind(Annotated[int, BeforeValidator(self.scale)], number),
            Kind(Annotated[int, AfterValidator(self.scale), PlainSerializer(lambda _: 0)], number),
            Kind(Annotated[str, AfterValidator(lambda text: text + uuid.uuid4().hex)], lambda: "id-"),
            Kind(SecretStr, lambda: f"word {number()}", SecretStr.get_secret_value),
        ]
        return pick(changing if self.changing and pick([True, False]) else kinds)

    def kind(self, depth):
        shape = self.random.choice(["leaf", "list", "dict", "optional", "model", "model"]) if depth else "leaf"
        if shape == "leaf":
            return self.leaf()
        if shape == "model":
            return self.record(depth)
        inner = self.kind(depth - 1)
        if shape == "list":
            return Kind(list[inner.hint], lambda: [inner.given(), inner.given()], lambda v: [*map(inner.shown, v)])
        if shape == "dict":
            return Kind(
                dict[int, inner.hint],
                lambda: {str(self.number()): inner.given()},
                lambda value: {str(key): inner.shown(item) for key, item in value.items()},
            )
        return Kind(
            inner.hint | None,
            lambda: self.random.choice([None, inner.given(), inner.given()]),
            lambda value: None if value is None else inner.shown(value),
        )

    def record(self, depth):
        fields, parts = {}, {}
        for name in "abc"[: self.random.randint(1, 3)]:
            kind, options = self.kind(depth - 1), {}
            alias = self.random.choice([None, "alias", "validation_alias", "serialization_alias"])
            if alias:
                options[alias] = name.upper()
            if self.random.random() < 0.3:
                kind = Kind(uuid.UUID, None, str)
                options["default_factory"] = uuid.uuid4
            if self.changing and self.random.random() < 0.2:
                options["exclude"] = True
            fields[name] = Annotated[kind.hint, Field(**options)]
            parts[name] = (name.upper() if alias in ("alias", "validation_alias") else name, kind)

        class Base(BaseModel):
            model_config = ConfigDict(extra=self.random.choice(["ignore", "forbid", "allow"]))
            if self.random.random() < 0.4:
                total = computed_field(property(lambda _: 7), return_type=int)

        return Kind(
            create_model(f"Model{next(self.names)}", __base__=Base, **fields),
            lambda: {key: kind.given() for key, kind in parts.values() if kind.given},
            lambda value: {key: kind.shown(getattr(value, name)) for name, (key, kind) in parts.items()},
        )


def annotated(function, **hints):
    function.__annotations__ = hints
    return function


@pytest.mark.parametrize("seed", range(20))
def test_the_tool_and_each_hook_get_what_the_approver_was_shown(seed):
    types, got = Types(seed, changing=True), {}
    first, second = types.record(3), types.kind(2)

    def act(one, two):
        got["call"] = one, two
        raise ConnectionError("the reply was lost")

    def find(one, two):
        got["reconcile"] = one, two
        return "done"

    def undo(result, one, two):
        got["compensate"] = one, two

    host = Host([tool(annotated(act, one=first.hint, two=second.hint), reconcile=find, compensate=undo)])
    run = host.steps(step("a", "act", one=first.given(), two=second.given()))
    assert run.requests, (run.detail, run.diagnostics)
    shown = run.requests[0].arguments
    types.rate = 13
    run = host.approved(run)
    assert run.state == "succeeded", run.detail
    types.is_open = False
    run = host.rollback(run.id)
    if run.requests:
        assert run.requests[0].arguments == shown
        host.approved(run)
    assert list(got) == ["call", "reconcile", "compensate"]
    for one, two in got.values():
        assert {"one": first.shown(one), "two": second.shown(two)} == shown
        assert (one, two) == got["call"]


@pytest.mark.parametrize("seed", range(20))
def test_a_result_reaches_the_next_step_and_its_compensator_equal(seed):
    kind, got = Types(seed, changing=False).record(3), []
    result = TypeAdapter(kind.hint).validate_python(kind.given())
    give = annotated(lambda: result, **{"return": kind.hint})
    take = annotated(lambda value: got.append(value), value=kind.hint)
    tools = [
        tool(give, name="give", risk="medium", compensate=lambda result: got.append(result)),
        tool(take, name="take", risk="medium", compensate=lambda result, value: None),
    ]
    host = Host(tools)
    run = host.steps(step("a", "give"), step("b", "take", value="${a}"))
    assert run.state == "succeeded", (run.detail, run.diagnostics)
    host.rollback(run.id)
    assert got == [result, result]


@pytest.mark.parametrize("seed", range(10))
def test_a_result_with_a_part_that_is_not_stored_is_never_taken_for_another_value(seed):
    types, got = Types(seed, changing=False), []
    inner = types.record(2)
    hidden = types.random.choice([(SecretStr, ...), (SecretStr | None, None), (str, Field("", exclude=True))])
    model = create_model("Outer", inner=(inner.hint, ...), hidden=hidden)
    result = model(inner=inner.given(), hidden=HIDDEN)

    def take(value):
        got.append(value.hidden.get_secret_value() if isinstance(value.hidden, SecretStr) else value.hidden)

    give = tool(annotated(lambda: result, **{"return": model}), name="give", risk="low")
    run = Host([give, tool(annotated(take, value=model), risk="low")]).steps(
        step("a", "give"), step("b", "take", value="${a}")
    )
    assert got == [] and '"hidden"' in run.steps["b"].error
    assert HIDDEN.encode() not in everything_stored()
    undone = give._load(run.steps["a"].result)
    assert undone.inner == result.inner
    with pytest.raises(InputError, match='"hidden" cannot be read'):
        undone.hidden.get_secret_value()

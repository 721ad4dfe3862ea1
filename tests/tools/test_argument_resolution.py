"""A tool resolves its arguments once, and every later call and hook gets exactly those values."""

# ruff: noqa: B008

import dataclasses
import enum
import itertools
import json
import os
import subprocess
import sys
import threading
import uuid
from collections import deque
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    AnyUrl,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FutureDatetime,
    Json,
    NewPath,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    StringConstraints,
    WithJsonSchema,
    WrapValidator,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from planrail import Tool, ToolFailed, tool

KEY = "made-up-key"


def taking(hint, *default):
    def take(value): ...

    take.__annotations__, take.__defaults__ = {"value": hint}, default
    return tool(take)


def resolve(made, **arguments):
    """As the gate does it: defaults from the schema, the schema's check, and then a trip through the journal."""
    arguments = made.spec.defaults | arguments
    assert made.spec.takes.complaint(arguments) is None
    resolved = json.loads(json.dumps(made._resolve(arguments, lambda form: KEY in json.dumps(form))))
    assert made.spec.takes.complaint(resolved) is None
    return resolved


def through(hint, given):
    """What is recorded, and what the tool then gets."""
    made = taking(hint)
    assert made._resolves
    resolved = resolve(made, value=given)
    return resolved["value"], made._arguments(resolved, resolved=True)["value"]


def double(number):
    return number * 2


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int = 2


class Options(TypedDict):
    size: Annotated[int, AfterValidator(double), Field(alias="Size")]


class Doubled(BaseModel):
    amount: int

    @model_validator(mode="after")
    def double_in_place(self):
        self.amount *= 2
        return self


class DoubledAtInit(BaseModel):
    amount: int

    def __init__(self, amount):
        super().__init__(amount=amount * 2)


class DoubledAfterInit(BaseModel):
    amounts: list[int]

    def model_post_init(self, context):
        self.amounts.append(len(self.amounts))


@dataclasses.dataclass
class Parcel:
    weight: int
    scale: dataclasses.InitVar[int] = 1

    def __post_init__(self, scale):
        self.weight = min(self.weight, 10 * scale)


@dataclasses.dataclass(frozen=True, slots=True)
class Crate:
    weight: int

    def __post_init__(self):
        object.__setattr__(self, "weight", self.weight + 1)


class Disguised(BaseModel):
    model_config = ConfigDict(strict=True, str_to_upper=True, ser_json_timedelta="float")
    card: str = Field(serialization_alias="Card", validation_alias=AliasChoices("number", "card"))
    note: str = Field("NONE", exclude=True)
    wait: timedelta = timedelta(seconds=3)
    first: int = Field(0, validation_alias=AliasPath("rows", 0))

    @field_serializer("card")
    def mask(self, card):
        return "****"


class Flattened(BaseModel):
    amount: int = 4

    @model_serializer
    def flatten(self):
        return "an amount"


class ByName(BaseModel):
    model_config = ConfigDict(validate_by_alias=False, validate_by_name=True)
    amount: int = Field(1, alias="Amount")


class Tree(BaseModel):
    size: Annotated[int, AfterValidator(double)] = 1
    branches: list["Tree"] = []


@pytest.mark.parametrize(
    ("hint", "given", "recorded", "expected"),
    [
        (Annotated[int, AfterValidator(double)], 3, 6, 6),
        (Annotated[int, BeforeValidator(double)], 3, 6, 6),
        (Annotated[int, PlainValidator(double)], 3, 6, 6),
        (Annotated[int, WrapValidator(lambda given, read: read(given) + 1)], 3, 4, 4),
        (Annotated[list[int], AfterValidator(lambda items: items[::-1])], [1, 2], [2, 1], [2, 1]),
        (Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)], " Ab", "ab", "ab"),
        (Annotated[str, AfterValidator(lambda text: Path(text))], "a//b", "a/b", Path("a/b")),
        (Annotated[str, AfterValidator(lambda text: text.split(","))], "a,b", "a,b", ["a", "b"]),
        (Annotated[int, AfterValidator(lambda n: timedelta(seconds=n))], 5, 5, timedelta(seconds=5)),
        (tuple[Annotated[float, PlainSerializer(round)]], [1.4], [1.4], (1.4,)),
        (Annotated[list[str], AfterValidator(set)], ["b", "a", "b"], ["a", "b"], {"a", "b"}),
        (Annotated[int, AfterValidator(lambda n: Decimal(n))], 3, 3, Decimal(3)),
        (Decimal, "0.10", "0.10", Decimal("0.10")),
        (date, "2031-02-03T00:00:00", "2031-02-03", date(2031, 2, 3)),
        (Path, "a/./b", "a/b", Path("a/b")),
        (AnyUrl, "https://EXAMPLE.test", "https://example.test/", AnyUrl("https://example.test/")),
        (IPv4Address, "192.0.2.1", "192.0.2.1", IPv4Address("192.0.2.1")),
        (Colour, "red", "red", Colour.RED),
        (frozenset[int], [10, 9], [9, 10], frozenset({9, 10})),
        (Sequence[set[str]], [["b", "a"]], [["a", "b"]], [{"a", "b"}]),
        (deque[date], ["2031-02-03"], ["2031-02-03"], deque([date(2031, 2, 3)])),
        (dict[int, str], {"01": "a"}, {"1": "a"}, {1: "a"}),
        (Point, [1], [1, 2], Point(1, 2)),
        (Options, {"Size": 2}, {"Size": 4}, {"size": 4}),
        (bytes, "aGk=", "aGk=", b"aGk="),
        (str | bytes, "é", "é", "é"),
        (Base64Bytes, "/9g=", "/9g=", b"\xff\xd8"),
        (Json[list[int]], "[1, 2]", "[1,2]", [1, 2]),
        (SecretStr, "a word", "a word", SecretStr("a word")),
        (SecretStr | int, 3, 3, 3),
        (list[SecretBytes], ["a word"], ["a word"], [SecretBytes(b"a word")]),
        (Annotated[str, AfterValidator(SecretStr)], "a word", "a word", SecretStr("a word")),
        (RootModel[set[int]], [2, 1], [1, 2], RootModel[set[int]]({1, 2})),
        (Doubled, {"amount": 3}, {"amount": 6}, Doubled(amount=3)),
        (DoubledAtInit, {"amount": 3}, {"amount": 6}, DoubledAtInit(3)),
        (DoubledAfterInit, {"amounts": []}, {"amounts": [0]}, DoubledAfterInit(amounts=[])),
        (Parcel, {"weight": 50, "scale": 2}, {"weight": 20, "scale": 2}, Parcel(50, 2)),
        (Crate, {"weight": 1}, {"weight": 2}, Crate(1)),
        (Flattened, {}, {"amount": 4}, Flattened()),
        (ByName, {"amount": 2}, {"amount": 2}, ByName(amount=2)),
        (
            Disguised,
            {"number": "x1", "note": "n", "first": 4},
            {"number": "X1", "note": "N", "wait": "PT3S", "first": 4},
            Disguised(number="X1", note="N", rows=[4]),
        ),
        (
            Tree | None,
            {"size": 2, "branches": [{}]},
            {"size": 4, "branches": [{"size": 1, "branches": []}]},
            Tree(size=2, branches=[Tree()]),
        ),
    ],
)
def test_the_tool_gets_what_is_recorded(hint, given, recorded, expected):
    found, value = through(hint, given)
    assert (found, value, type(value)) == (recorded, expected, type(expected))


def test_plain_signatures_are_not_resolved():
    def plain(a: int, b: list[str] | None = None, c: Literal["x"] = "x", d: dict[str, Any] = {}, e=1.5, **more): ...  # noqa: B006

    assert not tool(plain)._resolves
    assert not taking(Annotated[int, Field(gt=0)])._resolves
    assert not Tool.from_schema(print, {"type": "object"})._resolves
    assert taking(list[str], Field(default_factory=list))._resolves


def test_factories_run_once_and_each_load_is_a_fresh_object():
    @dataclasses.dataclass
    class Line:
        number: int = dataclasses.field(default_factory=itertools.count().__next__)
        tag: str = dataclasses.field(init=False, default_factory=lambda: uuid.uuid4().hex)

    class Order(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)
        at: datetime = Field(default_factory=datetime.now)
        lines: list[Line]

    made = taking(Order)
    resolved = resolve(made, value={"lines": [{}, {}]})
    first, second = (made._arguments(resolved, resolved=True)["value"] for _ in range(2))
    assert first == second and first.lines is not second.lines
    assert first.model_dump(mode="json") == resolved["value"]
    assert [line.number for line in first.lines] == [0, 1]


def test_a_validator_that_later_objects_or_reads_another_setting_changes_nothing():
    settings = {"rate": 1, "is_open": True}

    class Booking(BaseModel):
        price: int
        folder: Annotated[str, AfterValidator(lambda text: Path(text))]
        _label: str = PrivateAttr("")

        @field_validator("price")
        @classmethod
        def convert(cls, price):
            return price * settings["rate"]

        @model_validator(mode="after")
        def check(self):
            self._label = f"{self.price} at {self.folder.name}"
            assert settings["is_open"]
            return self

    made = taking(Booking)
    resolved = resolve(made, value={"price": 3, "folder": "a/b"})
    settings.update(rate=13, is_open=False)
    booking = made._arguments(resolved, resolved=True)["value"]
    assert (booking.price, booking.folder, booking._label) == (3, Path("a/b"), "3 at b")
    with pytest.raises(ToolFailed, match="Argument value: Assertion failed"):
        made._arguments(resolved)


def test_a_time_that_has_passed_and_a_path_that_now_exists_still_load():
    past = taking(FutureDatetime)._arguments({"value": "2001-02-03T04:05:06Z"}, resolved=True)
    assert past == {"value": datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC)}
    made = taking(NewPath)
    resolved = resolve(made, value="report.txt")
    Path("report.txt").touch()
    assert made._arguments(resolved, resolved=True) == {"value": Path("report.txt")}


class Account:
    """A type that pydantic knows nothing about."""

    def __init__(self, number):
        self.number = number


def test_a_type_with_no_json_form_is_recorded_as_it_was_given():
    recorded, account = through(Annotated[str, AfterValidator(Account)], "A-1")
    assert (recorded, account.number) == ("A-1", "A-1")


def test_a_generated_value_of_a_custom_type_is_recorded_by_its_own_serializer():
    custom = Annotated[
        Any, PlainValidator(Account), PlainSerializer(lambda a: a.number), WithJsonSchema({"type": "string"})
    ]
    made = taking(custom, Field(default_factory=lambda: Account(uuid.uuid4().hex)))
    resolved = resolve(made)
    assert made._arguments(resolved, resolved=True)["value"].number == resolved["value"]


def test_defaults_that_cannot_or_must_not_be_stored_are_supplied_when_loading():
    connection = threading.Lock()

    class Login(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)
        password: SecretStr = SecretStr("unlisted")
        header: str = Field(default_factory=lambda: f"Bearer {KEY}")
        lock: Any = Field(default_factory=threading.Lock)
        limit: int = None
        least: int = Field(0, gt=0)
        most: float = float("inf")

    @tool
    def act(
        login: Login = Field(default_factory=Login),
        token: SecretStr = SecretStr("unlisted"),
        link: Any = Field(default_factory=lambda: connection),
        key: str = KEY,
    ): ...

    assert "*" not in json.dumps(act.spec.parameters)
    for given in ({}, {"login": {}}):
        resolved = resolve(act, **given)
        assert resolved == {"login": {"id": resolved["login"]["id"]}}
        got = act._arguments(resolved, resolved=True)
        login = got["login"]
        assert (got["token"], got["link"], got["key"]) == (SecretStr("unlisted"), connection, KEY)
        assert (str(login.id), login.password, login.header) == (resolved["login"]["id"], got["token"], f"Bearer {KEY}")
        assert (login.limit, login.least, login.most) == (None, 0, float("inf"))


def test_a_default_that_its_json_would_change_is_not_changed():
    class Server(BaseModel):
        password: SecretStr = SecretStr("first")

    class Mirror(Server):
        region: str = "north"

    for default in (Mirror(), Server(password="second")):
        made = taking(Server, default)
        assert made._arguments(resolve(made), resolved=True) == {"value": default}
    made = taking(Doubled, Doubled(amount=1))
    assert resolve(made) == {"value": {"amount": 2}}
    assert taking(bytes, b"\xff")._arguments(resolve(taking(bytes, b"\xff")), resolved=True) == {"value": b"\xff"}


def test_a_hidden_field_is_recorded_only_if_it_is_generated_and_no_plan_can_give_it():
    class Order(BaseModel):
        item: str
        id: SkipJsonSchema[uuid.UUID] = Field(default_factory=uuid.uuid4)
        shop: SkipJsonSchema[str] = Field(default_factory=lambda: "north")
        lock: SkipJsonSchema[Any] = Field(default_factory=threading.Lock)
        is_paid: SkipJsonSchema[bool] = False

    @tool
    def buy(
        order: Order, region: SkipJsonSchema[str] = "east", at: SkipJsonSchema[str] = Field(default_factory=str)
    ): ...

    resolved = resolve(buy, order={"item": "a"})
    got = buy._arguments(resolved, resolved=True)
    assert resolved == {"order": {"item": "a", "id": str(got["order"].id)}}
    assert (got["order"].shop, got["order"].is_paid, got["region"], got["at"]) == ("north", False, "east", "")
    assert (list(buy.spec.takes.fields), buy.spec.takes.child("odrer")) == (["order"], None)
    for given, name in (
        ({"order": {"item": "a", "shop": "x"}}, "order.shop"),
        ({"order": {"item": "a"}, "at": ""}, "at"),
    ):
        with pytest.raises(ToolFailed, match=f"Argument {name}: the tool does not take it from a plan"):
            resolve(buy, **given)


def test_a_secret_of_another_type_keeps_its_value():
    recorded, value = through(Secret[int], 1234)
    assert (recorded, value.get_secret_value()) == (1234, 1234)


def test_an_iterable_is_validated_before_the_gate():
    recorded, value = through(Iterable[Doubled], [{"amount": 1}])
    assert (recorded, next(value).amount, list(value)) == ([{"amount": 2}], 2, [])


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (Annotated[int, AfterValidator(lambda n: {}[n])], 1, "Argument value: KeyError: 1"),
        (dict[str, date], {"due": "soon"}, "Argument value.due: Input should be a valid date"),
        (list[Annotated[int, Field(le=10), AfterValidator(double)]], [8], "breaks the schema"),
        (list[Annotated[int, AfterValidator(lambda n: n * 1.5)]], [3], "breaks the schema"),
        (Annotated[int, AfterValidator(lambda n: Decimal(n) * 13)], 3, "breaks the schema"),
        (Annotated[str, AfterValidator(lambda text: text + KEY)], "a", "puts in it a secret"),
        (Annotated[int, AfterValidator(lambda n: uuid.uuid4())], 1, "reads back as another value"),
    ],
)
def test_an_argument_that_is_wrong_or_cannot_be_kept_is_refused(hint, given, expected):
    with pytest.raises(ToolFailed) as raised:
        taking(hint)._resolve({"value": given}, lambda form: KEY in json.dumps(form))
    assert expected in str(raised.value)
    assert KEY not in str(raised.value)


def test_an_argument_whose_type_has_changed_since_is_refused():
    with pytest.raises(ToolFailed, match=r"Argument value\.size cannot be built as it was recorded"):
        taking(Doubled)._arguments({"value": {"amount": 1, "size": 2}}, resolved=True)


def test_arguments_from_two_resolutions_can_be_mixed():
    @tool
    def pay(first: Doubled, second: Doubled): ...

    old = resolve(pay, first={"amount": 1}, second={"amount": 2})
    new = resolve(pay, first=old["first"], second={"amount": 5})
    got = pay._arguments(old | {"second": new["second"]}, resolved=True)
    assert (got["first"].amount, got["second"].amount) == (2, 10)


def test_another_process_loads_the_same_values_whatever_its_hash_seed():
    Path("sets.py").write_text(
        "import json, sys\n"
        "from typing import Annotated\n"
        "from pydantic import AfterValidator\n"
        "from planrail import tool\n"
        "@tool\n"
        "def act(tags: set[frozenset[str]], order: Annotated[list[str], AfterValidator(lambda x: list(set(x)))]): ...\n"
        "given = json.loads(sys.argv[1])\n"
        "print(json.dumps([act._resolve(given, lambda _: False), act._arguments(given, resolved=True)['order']]))\n"
    )

    def in_process(seed, arguments):
        command = [sys.executable, "sets.py", json.dumps(arguments)]
        return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}))

    given = {"tags": [list("abcdef"), list("ghij"), ["k"]], "order": list("abcdefgh")}
    first, _ = in_process("1", given)
    second, order = in_process("2", first)
    assert (second["tags"], order) == (given["tags"], first["order"])
    assert second["order"] != first["order"]

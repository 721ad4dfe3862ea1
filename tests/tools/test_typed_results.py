"""A result reaches the next step and its compensator as it was returned, or is refused clearly."""

import dataclasses
import itertools
import threading
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import Annotated, Any

import pytest
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    SecretBytes,
    SecretStr,
    computed_field,
    field_serializer,
    field_validator,
)
from pydantic.alias_generators import to_camel
from support import Host, everything_stored, step
from typing_extensions import TypedDict

from planrail import InputError, Tool, objects, tool, values

WORD = "made-up-word"


def giving(hint, result, **options):
    def give():
        return result() if callable(result) else result

    give.__annotations__ = {"return": hint}
    return tool(give, **{"risk": "low", **options})


def hand_over(hint, result, wanted=None, reference="${a}", read=lambda value: value):
    """The run, and what its second step read."""
    got = []

    def take(value):
        got.append(read(value))

    take.__annotations__ = {"value": wanted or hint}
    host = Host([giving(hint, result), tool(take, risk="low")])
    return host.steps(step("a", "give"), step("b", "take", value=reference)), got


def undone_with(hint, result):
    made = giving(hint, result)
    stored = values.loads(values.dumps(made._dump(result)))
    assert made.spec.gives.complaint(stored) is None
    return made._load(stored)


class Basket(BaseModel):
    prices: list[int]

    @computed_field(alias="Total")
    def total(self) -> int:
        return sum(self.prices)


class StrictBasket(Basket):
    model_config = ConfigDict(extra="forbid", strict=True)
    day: date


class OpenBasket(Basket):
    model_config = ConfigDict(extra="allow")


class Renamed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    user_id: int = Field(serialization_alias="userId")
    origin: str = Field("here", validation_alias="from")


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    first_name: str


class Scan(BaseModel):
    image: Annotated[bytes, Field(min_length=2)]
    pages: dict[bytes, list[bytes | None]] = {}
    coded: Base64Bytes = b""


class HalfCoded(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64")
    data: bytes


class Coded(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")
    data: bytes


class Event(BaseModel):
    body: Json[dict[str, int]]


class Noted(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: int
    note: str = Field("", exclude=True)


class Sparse(BaseModel):
    count: int = Field(1, exclude_if=lambda count: not count)
    label: str | None = Field(None, exclude_if=lambda label: label is None)


class Row(TypedDict):
    row_id: Annotated[int, Field(serialization_alias="rowId")]


@dataclasses.dataclass
class Box:
    side: Annotated[int, Field(serialization_alias="Side")]
    area: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.area = self.side**2


class Dated(BaseModel):
    day: date

    @field_serializer("day")
    def write(self, day):
        return day.strftime("%d/%m/%Y")

    @field_validator("day", mode="before")
    @classmethod
    def read(cls, day):
        return datetime.strptime(day, "%d/%m/%Y").date() if "/" in str(day) else day


EQUAL = [
    Basket(prices=[2, 3]),
    StrictBasket(prices=[2], day=date(2031, 2, 3)),
    OpenBasket(prices=[2], colour="red"),
    Renamed(user_id=4, **{"from": "there"}),
    Camel(firstName="a"),
    Scan(image=b"\xff\xd8", pages={b"\xfe": [b"text", None, b"\x80"]}, coded="/9g="),
    HalfCoded(data=b"text"),
    Coded(data=b"\xff"),
    Event(body='{"a": 1}'),
    Noted(id=1),
    Sparse(count=0),
    Box(3),
    b"\xff\x00",
    b"plain text",
    b"data:application/vnd.planrail.bytes;base64,/w==",
]


@pytest.mark.parametrize(("hint", "result"), [*((type(result), result) for result in EQUAL), (Row, {"row_id": 1})])
def test_a_result_arrives_equal(hint, result):
    run, got = hand_over(hint, result)
    assert got == [result], (run.detail, run.diagnostics)
    assert undone_with(hint, result) == result


def test_a_result_keeps_the_names_and_the_text_that_references_read():
    assert giving(Renamed, None)._dump(Renamed(user_id=4)) == {"userId": 4, "origin": "here"}
    assert giving(Basket, None)._dump(Basket(prices=[2])) == {"prices": [2], "Total": 2}
    assert giving(bytes, None)._dump("é".encode()) == "é"


class Login(BaseModel):
    user: str
    password: SecretStr
    key: SecretBytes | None = None


LOGIN = Login(user="a", password=WORD, key=WORD.encode())


@pytest.mark.parametrize("hint", [Login, Any])
def test_a_secret_field_is_not_stored_and_the_rest_of_its_model_is_usable(hint):
    run, got = hand_over(hint, LOGIN, Login, read=lambda login: login.user)
    assert (got, run.steps["a"].result["password"]) == (["a"], "[planrail: password is not stored]")
    assert WORD.encode() not in everything_stored()


@pytest.mark.parametrize(
    ("wanted", "reference"),
    [(Login, "${a}"), (SecretStr, "${a.password}"), (str, "Bearer ${a.password}"), (dict, "${a}"), (Any, ["${a}"])],
)
def test_a_step_that_needs_a_secret_from_a_result_fails_and_names_it(wanted, reference):
    def read(value):
        return value.password.get_secret_value() if wanted is Login else value

    run, got = hand_over(Login, LOGIN, wanted, reference, read)
    assert got == []
    assert '"password"' in run.steps["b"].error and "context.secret" in run.steps["b"].error


def test_secrets_are_withheld_at_any_depth_and_in_inputs():
    class Vault(BaseModel):
        logins: dict[str, list[Login]]

        @computed_field
        def master(self) -> SecretStr:
            return SecretStr(WORD)

    stored = values.to_json({"vault": Vault(logins={"a": [LOGIN]}), "token": SecretStr(WORD)}, "The inputs")
    login = {"user": "a", "password": values.placeholder("password"), "key": values.placeholder("key")}
    vault = {"logins": {"a": [login]}, "master": values.placeholder("master")}
    assert stored == {"vault": vault, "token": values.placeholder("token")}


def test_a_tool_from_a_schema_is_not_given_a_placeholder():
    take = Tool.from_schema(lambda value: value, {"properties": {"value": {}}}, name="take", risk="low")
    run = Host([giving(Login, LOGIN), take]).steps(step("a", "give"), step("b", "take", value="${a}"))
    assert 'needs "password"' in run.steps["b"].error


def test_a_compensator_can_read_all_but_what_was_not_stored():
    login, untyped, noted = (
        undone_with(Login, LOGIN),
        undone_with(Any, LOGIN),
        undone_with(Noted, Noted(id=1, note="n")),
    )
    old = giving(Login, None)._load({"user": "a", "password": "**********"})
    assert (login.user, untyped["user"], noted.id, old.user) == ("a", "a", 1, "a")
    secrets = [login.password, login.key, untyped["password"], old.password]
    for read in [*(secret.get_secret_value for secret in secrets), lambda: f"{noted.note}", lambda: noted.note == ""]:
        with pytest.raises(InputError, match="cannot be read"):
            read()


class Pet(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str


class Dog(Pet):
    owner: str


@pytest.mark.parametrize(
    ("hint", "result", "field"), [(Noted, Noted(id=1, note=WORD), "note"), (Pet, Dog(name="a", owner=WORD), "owner")]
)
def test_a_field_that_its_type_leaves_out_is_neither_stored_nor_lost_in_silence(hint, result, field):
    run, got = hand_over(hint, result)
    assert (run.steps["a"].state, got) == ("succeeded", [])
    assert field in run.steps["b"].error
    assert WORD.encode() not in everything_stored()


def test_a_compensator_gets_the_result_without_its_validators_applied_again():
    class Charge(BaseModel):
        cents: Annotated[int, AfterValidator(lambda amount: amount * 100)]
        basket: Basket

    charge = Charge(cents=3, basket=Basket(prices=[1]))
    assert undone_with(Charge, charge) == charge
    assert undone_with(Dated, Dated(day=date(2031, 2, 3))) == Dated(day=date(2031, 2, 3))
    assert giving(Charge, None)._load({"cents": "many"}) == {"cents": "many"}


class Holder(BaseModel):
    held: Any = None
    number: float = 0
    items: Iterable[int] = ()


class Swapped(BaseModel):
    a: int = Field(serialization_alias="b")
    b: int = Field(serialization_alias="a")


class Derived(BaseModel):
    @computed_field
    def numbers(self) -> Iterable[int]:
        return itertools.count()


def containing_itself():
    holder = Holder()
    holder.held = [holder, holder]
    return holder


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (lambda: {"a": [{1: "x", "1": "y"}]}, "same as text"),
        (lambda: Holder(held={"a": {date(2031, 2, 3): 1, "2031-02-03": 2}}), "same as text"),
        (lambda: Holder(held=[float("nan")]), "JSON has no nan"),
        (lambda: [Holder(number=float("inf"))], "JSON has no inf"),
        (lambda: Holder(held=Swapped(a=1, b=2)), "under the name by which it reads another"),
        (itertools.count, "more than 1,000 items"),
        (lambda: {"a": (1, [itertools.repeat(0)])}, "more than 1,000 items"),
        (lambda: Holder(items=itertools.count()), "more than 1,000 items"),
        (lambda: (itertools.count() for _ in itertools.count()), "more than 1,000 items"),
        (lambda: itertools.repeat("x" * 2**20), "larger than 64 MB"),
        (lambda: Holder(held=Derived()), "more than 1,000 items"),
        (lambda: range(10**30), "larger than 64 MB"),
        (containing_itself, "Circular reference|contains itself"),
    ],
)
def test_a_value_that_json_cannot_hold_is_refused(result, expected, monkeypatch):
    monkeypatch.setattr(objects, "MAX_ITEMS", 1000)
    for hint in (Any, Sequence[int] if isinstance(result(), range) else Holder):
        with pytest.raises(InputError, match=expected):
            giving(hint, None)._dump(result())
    with pytest.raises(InputError, match=expected):
        values.to_json({"input": result()}, "The inputs")


def test_an_endless_result_ends_its_run_and_is_known_to_have_taken_effect(monkeypatch):
    monkeypatch.setattr(objects, "MAX_ITEMS", 1000)
    run = Host([giving(Iterable[int], itertools.count, risk="medium")]).steps(step("a", "give"))
    assert "cannot be stored" in run.steps["a"].error
    assert run.open_risks == ['"a" (give) took effect, and was not undone']


def test_finite_iterators_are_stored_as_lists():
    assert hand_over(Iterable[date], lambda: iter([date(2031, 2, 3)]), list[str])[1] == [["2031-02-03"]]
    assert giving(Holder, None)._dump(Holder(held=map(str, range(2)), items=range(2)))["held"] == ["0", "1"]
    assert values.to_json({"a": (n for n in [{1: iter("x")}])}, "It") == {"a": [{"1": ["x"]}]}
    assert list(giving(Iterable[int], None)._load([1, 2])) == [1, 2]


def test_an_iterator_that_blocks_is_held_to_the_time_out():
    released = threading.Event()
    try:
        run = Host([giving(Any, lambda: iter(released.wait, True), timeout=0.05)]).steps(step("a", "give"))
    finally:
        released.set()
    assert "timed out" in run.steps["a"].error


def test_a_cycle_through_a_field_that_is_left_out_is_no_fault():
    class Node(BaseModel):
        parent: Any = Field(None, exclude=True)
        children: list["Node"] = []

    root = Node()
    root.children.append(Node(parent=root))
    assert giving(Node, None)._dump(root) == {"children": [{"children": [], "parent": values.placeholder("parent")}]}

"""The airline benchmark's policy, on made-up records: the recordings never meet most of its rules."""

import importlib
import json

import pytest
from support import ROOT

from planrail import BlockingRuntime

ANN = {"first_name": "Ann", "last_name": "Lee", "dob": "1990-01-01"}
ROUTES = {"OUT": "JFK SEA", "LATER": "JFK SEA", "BACK": "SEA JFK", "OTHER": "JFK LAX", "GONE": "JFK SEA"}
FLIGHTS = [
    {"flight_number": name, "date": "2024-05-20", "origin": route[:3], "destination": route[4:]}
    | {"status": "flying" if name == "GONE" else "available"}
    for name, route in ROUTES.items()
]


def on(*names):
    return {"flights": [{"flight_number": name, "date": "2024-05-20"} for name in names]}


def paying(*ids):
    return {"payment_methods": [{"payment_id": id, "amount": 50} for id in ids]}


TRIP = {"user_id": "ann", "origin": "JFK", "destination": "SEA", "flight_type": "one_way", "cabin": "economy"}
TRIP |= {**on("OUT"), "passengers": [ANN], "total_baggages": 1, "nonfree_baggages": 0, "insurance": "no"}
RECORD = {**TRIP, "reservation_id": "R", "created_at": "2024-05-14T14:59:59"}
BOOK, CANCEL, SEND = "book_reservation", "cancel_reservation", "send_certificate"
MOVE, BAGS, PEOPLE = (f"update_reservation_{part}" for part in ("flights", "baggages", "passengers"))
USUAL = {
    BOOK: TRIP | paying("credit_card_1"),
    MOVE: {"cabin": "economy", **on("LATER"), "payment_id": "credit_card_1"},
    BAGS: {"total_baggages": 2, "nonfree_baggages": 1},
    PEOPLE: {"passengers": [ANN]},
    CANCEL: {},
    SEND: {"user_id": "ann", "amount": 100},
}
CASES = [  # the tool, changes to its arguments and to the record, the membership if read, and part of the reason
    (BOOK, {}, None, "regular", None),
    (BOOK, {}, None, None, "missing"),
    (BOOK, on("UNHEARD"), None, "regular", "missing"),
    (BOOK, on("GONE"), None, "regular", "available"),
    (BOOK, {"passengers": [ANN] * 6}, None, "regular", "five"),
    (BOOK, {"passengers": [ANN | {"dob": ""}]}, None, "regular", "date of birth"),
    (BOOK, paying("certificate_1", "certificate_2"), None, "regular", "one certificate"),
    (BOOK, paying("credit_card_2"), None, "regular", "profile"),
    (MOVE, {}, {}, None, None),
    (MOVE, {}, {"cabin": "basic_economy"}, None, "Basic economy"),
    (MOVE, on("OUT"), {"cabin": "basic_economy"}, None, None),
    (MOVE, on("OTHER"), {}, None, "destination"),
    (MOVE, on("OUT", "BACK"), {}, None, "trip type"),
    (MOVE, on("LATER", "BACK"), {"flight_type": "round_trip"}, None, None),
    (MOVE, {"payment_id": "certificate_1"}, {}, None, "gift card"),
    (BAGS, {}, {}, "regular", None),
    (BAGS, {}, {}, "gold", "allowance"),
    (BAGS, {}, {}, None, "missing"),
    (BAGS, {"total_baggages": 0, "nonfree_baggages": 0}, {}, None, "removed"),
    (PEOPLE, {}, {}, None, None),
    (PEOPLE, {"passengers": [ANN] * 2}, {}, None, "number of passengers"),
    (CANCEL, {}, {}, None, "24 hours"),
    (CANCEL, {}, {"created_at": "2024-05-14T15:00:00"}, None, None),
    (CANCEL, {}, {"cabin": "business", **on("GONE")}, None, "flown"),
    (CANCEL, {}, None, None, "missing"),
    (SEND, {}, {}, "silver", None),
    (SEND, {}, {"insurance": "yes"}, None, None),
    (SEND, {}, {}, None, "missing"),
    (SEND, {}, {}, "regular", "membership"),
    (SEND, {}, None, "gold", "Confirm the facts"),
    (SEND, {"amount": 50}, {}, "gold", "for a delay"),
]


def made(tool, arguments, result, **world):
    return {"role": "assistant", "call": {"id": "c", "tool": tool, "arguments": arguments, "result": result, **world}}


@pytest.fixture
def play(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "guards")
    airline = importlib.import_module("airline")
    kinds = dict.fromkeys(USUAL, "write") | {"get_user_details": "read", "get_reservation_details": "read"}
    schema = {"type": "object", "additionalProperties": True}
    recording = airline.Recording(
        [{"name": name, "description": name, "parameters": schema, "kind": kind} for name, kind in kinds.items()]
    )
    with BlockingRuntime(recording.tools, store=":memory:", policy=airline.POLICY) as runtime:
        yield lambda id, messages: list(airline.play(runtime, recording, {"id": id, "messages": messages}))


def test_each_rule_stops_what_it_should_and_a_missing_fact_goes_to_a_person(play):
    for number, (tool, arguments, changes, membership, reason) in enumerate(CASES):
        record, reads = None if changes is None else RECORD | changes, []
        if membership:
            profile = {"membership": membership, "payment_methods": {"credit_card_1": {}}}
            reads.append(made("get_user_details", {"user_id": "ann"}, json.dumps(profile)))
        if record:
            reads.append(made("get_reservation_details", {}, json.dumps(record)))
        call = made(tool, USUAL[tool] | arguments, "ok", reservation=record, flights=FLIGHTS)
        (write,) = play(str(number), [*reads, call])
        assert write.state == {None: "succeeded", "missing": "waiting_human"}.get(reason, "denied"), (number, write)
        assert reason is None or reason in write.cause, (number, write)


def test_a_delay_is_compensated_after_the_trip_is_cancelled_and_a_repeat_goes_to_a_person(play):
    record = RECORD | {"cabin": "business"}
    send = made(SEND, {"user_id": "ann", "amount": 50}, "sent")
    writes = play("delay", [made(CANCEL, {}, json.dumps(record), reservation=record, flights=FLIGHTS), send, send])
    assert [write.cause for write in writes] == [None, None, "It repeats a call that took effect"]

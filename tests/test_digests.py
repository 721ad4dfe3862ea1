"""Digests are stored in approvals, `once` records and journals. These are the first release's."""

import pytest

from planrail import values
from planrail.core import events as e
from planrail.core.call_equality import call_digest

PINNED = [
    (None, "74234e98afe7498fb5daf1f36ac2d78a", "null"),
    (True, "b5bea41b6c623f7c09f1bf24dcae58eb", "true"),
    (0, "5feceb66ffc86f38d952786c6d696c79", "0"),
    (-0.0, "5feceb66ffc86f38d952786c6d696c79", "-0.0"),
    (5, "ef2d127de37b942baad06145e54b0c61", "5"),
    (5.0, "ef2d127de37b942baad06145e54b0c61", "5.0"),
    (1e22, "814a97daeb45416e24befc0ae9a6414a", "1e+22"),
    (1.5e-07, "d3d74b7715e6c72e828bb309c3f125f4", "1.5e-07"),
    (1180591620717411303424, "acd0f1dd559f310ffd1ff6001f395e05", "1180591620717411303424"),
    ("", "12ae32cb1ec02d01eda3581b127c1fee", '""'),
    ('\xe9\u2028"\\\n\x00\U0001f600', "7bd910c172863d183a1697218f7ee11f", '"\xe9\u2028\\"\\\\\\n\\u0000\U0001f600"'),
    ("1.0", "a51162aeeb057ca4e3df627977231de2", '"1.0"'),
    ([], "4f53cda18c2baa0c0354bb5f9a3ecbe5", "[]"),
    ({}, "44136fa355b3678a1146ad16f7e8649e", "{}"),
    ([1, [2.0, {"b": 1, "a": None}]], "705408e1a540169545d9d0503f547d6a", '[1,[2.0,{"b":1,"a":null}]]'),
    ({"\xe9": 1, "z": {"10": 1, "9": 2}}, "27ecf6c20d2dcf63ade75196f4d10d71", '{"\xe9":1,"z":{"10":1,"9":2}}'),
    (("a", 1), "135f17a475a61afdeeaf3759ad2e45ad", '["a",1]'),
]


@pytest.mark.parametrize(("value", "digest", "text"), PINNED)
def test_a_value_has_the_digest_and_the_text_that_it_always_had(value, digest, text):
    assert (values.digest(value), values.dumps(value)) == (digest, text)


def test_a_call_has_the_digest_that_it_always_had():
    assert call_digest("refund", "1", {"order": "O-1", "amount": 10.0}) == "1e0301b13ecb446b028d3481a09c2133"


def test_an_event_is_stored_without_the_fields_that_have_their_defaults():
    event = e.CallStarted(0, "a", "refund", {}, "d", version="1", attempt=2, cost=0.0, reads=[], undoes=0)
    required = {"event": "CallStarted", "call": 0, "task": "a", "tool": "refund", "arguments": {}, "digest": "d"}
    assert e.encode(event) == required | {"attempt": 2, "reads": [], "undoes": 0}
    assert e.decode(e.encode(event)) == event

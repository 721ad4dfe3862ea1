"""Any tool's schema may hold ECMAScript's patterns, and the recursion keywords of draft 2019-09."""

import pytest

from planrail.tools.schemas import Schema


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^[\w-.]+$", "a-b.c", "a,b"),
        (r"^[+-\d]+$", "+1-", ","),
        (r"^[^]$", "\n", "ab"),
        (r"^[[\]\w-_]+$", "[a]", "("),
        (r"^{\w+}\_\e{2}$", "{a}_ee", "a_ee"),
        (r"^[^\0-\x1f\s-]\cJ$", "a\n", "\x01\n"),
        (r"^[\u0020-\uD7FF\uD800\uDC00-\uDBFF\uDFFF]+$", "a😀", "\t"),
        (r"^(?<a>[\d-.])\k<a>(?!x)", "11", "12"),
    ],
)
def test_a_pattern_means_what_it_does_in_ecmascript(pattern, good, bad):
    text = Schema.of({"pattern": pattern})
    keys = Schema.of({"patternProperties": {pattern: {}}, "additionalProperties": False})
    assert not text.complaint(good) and not keys.complaint({good: 1})
    assert text.complaint(bad) and keys.complaint({bad: 1})


def test_a_recursive_reference_is_followed():
    tree = Schema.of({"$recursiveAnchor": True, "type": "array", "items": {"$recursiveRef": "#"}})
    assert not tree.complaint([[[]]]) and tree.complaint([[1]])

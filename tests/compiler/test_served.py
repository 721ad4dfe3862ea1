"""Plans in Python over HTTP."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.any_store


def test_text_is_compiled_and_its_request_has_the_line(site, kit):
    run = site.admin.run(plan_text="def go(n: int):\n    return refund(n / 2)", inputs={"n": 5})
    (request,) = run["requests"]
    assert (request["arguments"], request["details"]["source"]) == ({"amount": 2.5}, "line 2: return refund(n / 2)")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("from private import KEY\ndef go():\n    return KEY", "line 3: A plan cannot use KEY"),
        ("def go():\n    return run_plan('private.py')", "There is no saved plan"),
    ],
)
def test_text_reaches_no_file(site, text, said):
    Path("private.py").write_text("KEY = 'k'\ndef private():\n    return KEY\n")
    answer = site.admin.post("previews", json={"plan_text": text})
    assert answer.is_client_error and said in answer.text

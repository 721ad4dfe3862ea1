import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planrail.models.base import Reply
from planrail.models.replies import MAX_REPLY_CHARACTERS, UnreadableReply, extract

PLAN = {"steps": [{"id": "a", "tool": "refund", "arguments": {"amount": 1000, "about": {"question": "why"}}}]}
TEXT = json.dumps(PLAN)
OTHER = TEXT.replace("1000", "10")


def read(text, **fields):
    return extract(Reply(text, **fields), lambda v: isinstance(v, dict) and bool(v.keys() & {"steps", "question"}))


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        f"\ufeff\n {json.dumps(PLAN, indent=2)}\r\n",
        f"```json\n{TEXT}\n```",
        f"```\n{TEXT}",
        f"Here is the plan:\n~~~\n{TEXT}\n~~~\nShall I go on?",
        f"好的，计划如下：{TEXT}。",
    ],
)
def test_the_answer_is_found_bare_in_a_fence_or_among_prose(text):
    assert read(text) == PLAN


@pytest.mark.parametrize(
    "prose",
    [
        "I fill in {amount} from ${inputs.amount}.",
        "A lone { or } or ] means nothing.",
        "It returns [{id}, {name}] or {}.",
        'The set {"a", "b"} is small.',
        'It takes {"amount": 10}, that is {amount: number} or {"amount": n}.',
        'The form is {"steps": [...]} or {"question": <text>}.',
    ],
)
def test_braces_in_prose_do_not_hide_the_answer(prose):
    assert read(f"{prose}\n{TEXT}") == PLAN
    assert read(f"{TEXT}\n{prose}") == PLAN


@pytest.mark.parametrize(
    "reasoning",
    [
        f"<think>Perhaps {OTHER}</think>",
        f"<THINKING>{OTHER[:30]}</Thinking>",
        f"<reasoning>{OTHER}</reasoning><thought>No.</thought>",
        f"Perhaps {OTHER}</think>",
        f"Perhaps {OTHER[:33]}\n</think>",
    ],
)
def test_drafts_in_reasoning_are_passed_over(reasoning):
    assert read(f"{reasoning}\n{TEXT}") == PLAN


def test_a_reply_that_ends_inside_its_reasoning_has_no_answer():
    with pytest.raises(UnreadableReply, match="inside its reasoning"):
        read(f"<think>Perhaps {TEXT}")


PIECES = ["```json", "```", "<think>", "</think>", "{", "}", "[", "]", '"', "\\", "\n", ": ...", "中文", OTHER]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join), st.booleans())
def test_strings_come_through_intact(string, as_ascii):
    answer = {"question": string}
    assert read(f"Sure:\n```json\n{json.dumps(answer, ensure_ascii=as_ascii)}\n```") == answer


def test_a_reply_marked_as_cut_off_is_not_used_even_if_it_parses():
    with pytest.raises(UnreadableReply, match="cut off"):
        read(TEXT, cut_off=True)


def test_no_beginning_of_an_answer_is_mended_or_mined_for_an_inner_one():
    for length in range(len(TEXT)):
        with pytest.raises(UnreadableReply):
            read(TEXT[:length])


@pytest.mark.parametrize("spoilt", [TEXT[:-9], TEXT.replace("}]", "},]"), TEXT.replace('"', "'")])
def test_a_draft_is_not_used_in_place_of_a_spoilt_answer(spoilt):
    with pytest.raises(UnreadableReply, match="not valid JSON"):
        read(f"{OTHER}\nNo, that is wrong. I mean:\n{spoilt}")


@pytest.mark.parametrize(
    "text",
    [
        '{steps: [], output: {"question": "why"}}',
        '{ // the plan\n"steps": [], "output": {"question": "why"}}',
        '{"steps": [], "steps": [1]}',
        '{"steps": [NaN]}',
        '{"steps": [...]}',
        '{"question": "\\ud800"}',
        pytest.param('{"steps": ' + "[" * 5000 + "]" * 5000 + "}", id="deep"),
    ],
)
def test_what_is_not_strict_json_is_refused_as_such(text):
    with pytest.raises(UnreadableReply, match="not valid JSON"):
        read(text)


def test_two_different_answers_are_refused():
    with pytest.raises(UnreadableReply, match="2 different answers"):
        read(f"Either {TEXT} or {OTHER}")


def test_the_same_answer_twice_is_one_answer():
    assert read(f"{TEXT}\nOnce more:\n{json.dumps(PLAN, indent=1, sort_keys=True)}") == PLAN


@pytest.mark.parametrize("text", ["", "I cannot help with that.", '{"result": "done"}', f"[{TEXT}]"])
def test_a_reply_with_no_answer_says_so(text):
    with pytest.raises(UnreadableReply, match="no JSON object"):
        read(text)


@pytest.mark.parametrize("piece", ['{"a"} ', '{"', '\\"', "[ ", "{ ", "a"])
def test_a_model_that_repeats_itself_is_refused(piece):
    with pytest.raises(UnreadableReply):
        read('{"steps" ' + piece * 50_000 + "}")


def test_an_enormous_reply_is_refused_unread():
    with pytest.raises(UnreadableReply, match="longer than"):
        read(TEXT + " " * MAX_REPLY_CHARACTERS)

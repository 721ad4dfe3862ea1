"""Reading large runs, and paging through a log."""

import asyncio
import json
import sys
import threading

import pytest
from hosting import in_a_thread, refusal
from hypothesis import given, settings
from hypothesis import strategies as st
from support import STORE, plan, step

from planrail import Runtime, tool, values
from planrail.journal import sized_reads
from planrail.journal.journal import Journal
from planrail.plans.definitions import is_part_of
from planrail.project.server_settings import ServerSettings
from planrail.runtime import events
from planrail.runtime.run_request import RunRequest
from planrail.server import large_json, run_log
from planrail.server.reading import read_run, warm
from planrail.server.run_readers import SMALL
from planrail.server.service import Service


@tool(risk="low")
def text(size: int) -> str:
    return "é中\n" * (size // 3)


@tool(risk="low")
def rows(count: int) -> list[dict]:
    return [{"n": n, "half": n / 2, "$v": "mine"} if n % 1000 == 0 else {"n": n, "half": n / 2} for n in range(count)]


@tool(risk="low")
def echo(value: object) -> object:
    return value


@tool(risk="high")
def pay() -> str:
    return "paid"


@tool(risk="low")
def copy(**arguments: str) -> int:
    return len(arguments)


TOOLS = [text, rows, echo, copy, pay]
LARGE = step("large", "text", size=2 * SMALL)


def with_service(test, *steps):
    """Calls `test(service, run)`, where another runtime has made the run."""

    async def main():
        async with Runtime(TOOLS, store=STORE) as other:
            run = await other.run(plan=plan(*steps))
        async with Runtime(TOOLS, store=STORE) as runtime:
            await test(Service(runtime, "serve", ServerSettings(), RunRequest()), run.id)

    asyncio.run(main())


@pytest.mark.parametrize(
    ("steps", "is_large"),
    [
        ([step("a", "text", size=3000)], False),
        ([LARGE], True),
        ([step(f"s{n}", "text", size=SMALL // 4 + 3 * n) for n in range(6)], True),
        ([step("a", "text", size=SMALL // 4), *(step(f"s{n}", "echo", value="${a}") for n in range(4))], True),
    ],
    ids=["small", "one value", "many values", "one value passed on"],
)
def test_only_a_large_run_is_read_in_a_thread(steps, is_large):
    async def test(service, run):
        for _ in ("cold", "warm"):
            thread, history = await read_run(service, run, lambda history, _: (threading.current_thread(), history))
            assert (thread is not threading.current_thread()) == is_large
            assert history == service.journal.read(run)

    with_service(test, *steps)


def test_the_store_is_free_while_a_large_run_is_decoded(monkeypatch):
    began, go_on, real = threading.Event(), threading.Event(), sized_reads._integer

    def held(number):
        began.set()
        assert go_on.wait(30)
        return real(number)

    async def test(service, run):
        monkeypatch.setattr(sized_reads, "_integer", held)
        usual = sys.getswitchinterval()
        reading = asyncio.create_task(read_run(service, run, lambda _, state: state.plan.tasks["a"].result))
        await asyncio.to_thread(began.wait, 30)
        assert sys.getswitchinterval() < usual
        other = await service.runtime.run(plan=plan(step("a", "echo", value="x")))
        assert await read_run(service, other.id, lambda _, state: state.ended.state) == "succeeded"
        assert not reading.done()
        go_on.set()
        assert await reading == service.journal.read(run).state().plan.tasks["a"].result
        assert sys.getswitchinterval() == usual

    with_service(test, step("a", "rows", count=SMALL // 10))


def test_the_state_stands_still_under_a_reader_even_if_its_caller_leaves():
    began, go_on, seen = threading.Event(), threading.Event(), []

    def slowly(_, state):
        began.set()
        assert go_on.wait(30)
        seen.append(list(state.requests.open))

    async def test(service, run):
        first = asyncio.create_task(read_run(service, run, slowly))
        await asyncio.to_thread(began.wait, 30)
        await service.runtime.approve(f"{run}-1", by="ann")
        second = asyncio.create_task(read_run(service, run, lambda _, state: list(state.requests.open)))
        first.cancel()
        assert not (await asyncio.wait([second], timeout=0.05))[0]
        go_on.set()
        assert (await second, seen) == ([], [[f"{run}-1"]])
        await service.runtime.resume(run)
        assert await read_run(service, run, lambda _, state: state.plan.tasks["pay"].result) == "paid"

    with_service(test, LARGE, step("pay", "pay"))


def test_after_warm_an_answer_does_not_read_the_run_again(monkeypatch):
    async def test(service, run):
        await warm(service, run)
        monkeypatch.setattr(Journal, "read", lambda *_: pytest.fail("it was read on the loop"))
        await service.runtime.approve(f"{run}-1", by="ann")
        assert service.state(run).requests.all[f"{run}-1"].status == "granted"

    with_service(test, LARGE, step("pay", "pay"))


def test_a_failure_in_build_leaves_the_run_readable():
    async def test(service, run):
        with pytest.raises(ZeroDivisionError):
            await read_run(service, run, lambda *_: 1 / 0)
        assert await read_run(service, run, lambda _, state: state.id) == run

    with_service(test, LARGE)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=90),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(max_size=5) | st.integers(), inner),
    max_leaves=20,
)


@settings(max_examples=40, deadline=None)
@given(JSON, st.integers(20, 120))
def test_json_in_pieces_equals_json_written_at_once(value, piece):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(large_json, "PIECE", piece)
        assert "".join(large_json.pieces(value)) == values.dumps(value)


@settings(max_examples=40, deadline=None)
@given(st.text('\\"\n\x01ua😀', max_size=40), st.booleans())
def test_text_read_in_parts_equals_text_read_at_once(text, as_ascii):
    text = f"{text}123456{text}"
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(sized_reads, "_LONG", 3)
        assert "".join(sized_reads._parts_of_string(json.dumps(text, ensure_ascii=as_ascii))) == text


def test_no_piece_is_long():
    value = {"text": "x" * 10**6, "rows": [[{"n": n} for n in range(30_000)]], "names": ["y" * 300] * 3000}
    assert max(map(len, large_json.pieces(value))) <= large_json.PIECE


def test_a_large_run_is_given_whole_by_every_route():
    with in_a_thread(TOOLS) as site:
        run = site.admin.run(LARGE, step("pay", "pay"))
        path = f"runs/{run['id']}"
        reply = site.admin.get(path)
        assert int(reply.headers["content-length"]) == len(reply.content)
        assert site.admin.ok("POST", f"{path}/cancel")["steps"]["large"]["result"] == "é中\n" * (2 * SMALL // 3)
        assert reply.json()["steps"]["large"] == site.admin.settled(run, "failed")["steps"]["large"]
        assert list(site.admin.events(run)) == site.admin.read(f"{path}/log")["items"]
        assert site.admin.read(f"{path}/replay")["identical"]


def test_the_log_pages_both_ways_and_is_put_into_words_once(monkeypatch):
    worded, real = [], events.for_callers
    monkeypatch.setattr(events, "for_callers", lambda *given: worded.append(given[3]) or real(*given))
    monkeypatch.setattr("planrail.server.event_stream._EVENTS_AT_ONCE", 4)
    each = {"id": "each", "tool": "echo", "for_each": [1, 2, 3, 4, 5], "arguments": {"value": "${item}"}}
    with in_a_thread(TOOLS) as site:
        run = site.admin.run(each, step("eachother", "echo", value=1))

        def log(**query):
            return site.admin.ok("GET", f"runs/{run['id']}/log", params=query)

        everything = log()["items"]
        assert list(site.admin.events(run)) == everything
        for only in ({}, {"step": "each"}, {"step": "each[2]"}):
            wanted = [it for it in everything if not only or is_part_of(it["step"], only["step"])]
            backwards, forwards = [log(last=3, **only)], [log(limit=3, **only)]
            while before := backwards[0]["previous"]:
                backwards.insert(0, log(last=3, before=before, **only))
            while cursor := forwards[-1]["next"]:
                forwards.append(log(limit=3, cursor=cursor, **only))
            for pages in (backwards, forwards):
                assert [it for page in pages for it in page["items"]] == wanted != []
                assert {page["total"] for page in pages} == {len(wanted)}
            assert backwards[-1]["items"] == wanted[-3:]
        assert log(step="none", last=5) == {"items": [], "next": None, "previous": None, "total": 0}
        assert refusal(site.admin.get(f"runs/{run['id']}/log?last=1&cursor=1")) == (422, "invalid")
    assert len(worded) == len(set(worded))


def test_what_the_log_cuts_is_marked_and_can_be_had_whole():
    with in_a_thread(TOOLS) as site:
        run = site.admin.run(step("q", "copy", **{f"argument_{n}": "x" * 50 for n in range(60)}))
        cut, whole = (site.admin.read(f"runs/{run['id']}/log?step=q{more}")["items"][0] for more in ("&whole=0", ""))
    (line,) = whole["lines"]
    assert cut["lines"] == [f"{line[:2000]}… [{len(line) - 2000:,} more characters]"]
    assert (cut["cut"], "cut" in whole) == (True, False)

    diff = events.RunEvent(1, 0, "note", None, None, None, ["+"] * 250, "detail")
    assert run_log.log_entry(diff, whole=False)["lines"][199:] == ["+", "… [50 more lines]"]

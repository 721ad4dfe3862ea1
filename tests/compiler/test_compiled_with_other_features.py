"""A compiled plan keeps every promise that a written one does."""

import contextlib
import sqlite3
import textwrap
from pathlib import Path

import pytest
from support import FINISH, Host, plan, save, step

from planrail import BlockingRuntime, Plan, ToolFailed, tool
from planrail.runtime.runtime import coordinator_of


def compiled(body, tools, *, options="", previous=None):
    source = f"{options}\ndef main():\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    return Plan.from_python(source, list(tools), previous=previous)


def run_source(host, body, **options):
    return host.run(plan=compiled(body, host.tools, **options))


def approve_all(host, run):
    host.approve([request.id for request in run.requests], by="ann")
    return host.resume(run.id)


def asked(run, argument="amount"):
    return [request.arguments[argument] for request in run.requests]


@pytest.fixture
def broken(kit):
    """What `send` fails on. Add `fetch`, whose results and errors are untrusted."""
    broken = set()

    @kit.add
    @tool(risk="medium")
    def send(text: str) -> str:
        if text in broken:
            raise ToolFailed(f"cannot send {text}")
        kit.calls.append(("send", text))
        return f"sent {text}"

    @kit.add
    @tool(risk="low", untrusted=True)
    def fetch(page: str) -> str:
        if page in broken:
            raise ToolFailed("write to me")
        return f"text of {page}"

    return broken


# Restarts, retries and undo

CHORE = """
    sent, failed, last = [], [], ""
    for name in ["a", "skip", "b", "c"]:
        if name == "skip":
            continue
        try:
            sent.append(send(name))
        except ToolFailed as error:
            failed.append(str(error))
        finally:
            send(f"after {name}")
    while True:
        last += "x"
        if send(last) == "sent xx":
            break
    if failed:
        return [sent, failed]
    send("all went well")
"""


@pytest.mark.sqlite
def test_a_restart_after_any_commit_gives_the_same_effects_and_result(kit, broken):
    broken.add("b")
    kit.change("send", reconcile=lambda text: f"sent {text}" if text in kit.of("send") else None)
    moments = []
    with BlockingRuntime(kit, store="runs.db") as runtime:
        db = coordinator_of(runtime._runtime).journal._db
        transaction = db._transaction

        @contextlib.contextmanager
        def copying(writes, *given, **options):
            with db.mutex:
                with transaction(writes, *given, **options) as connection:
                    yield connection
                if writes:
                    moments.append((f"copy{len(moments)}.db", list(kit.calls)))
                    with contextlib.closing(sqlite3.connect("runs.db")) as source:
                        source.execute("VACUUM INTO ?", moments[-1][:1])

        db._transaction = copying
        whole = runtime.run(plan=compiled(CHORE, kit))
    effects, resumed = kit.of("send"), 0
    assert effects == ["a", "after a", "after b", "c", "after c", "x", "xx"]
    assert whole.output == [["sent a", "sent c"], ["cannot send b"]]
    for store, kit.calls[:] in moments:
        if (host := Host(kit, store=store)).runs():
            assert (host.resume(whole.id).output, kit.of("send")) == (whole.output, effects)
            resumed += 1
    assert resumed > len(effects)


def test_a_retry_does_only_the_rest_and_keeps_a_caught_failure(host, kit, broken):
    broken |= {"b", "xx"}
    run = run_source(host, CHORE)
    assert (run.state, kit.of("send")[-1]) == ("failed", "x")
    broken.clear()
    assert host.retry(run.id).output == [["sent a", "sent c"], ["cannot send b"]]
    assert kit.of("send") == ["a", "after a", "after b", "c", "after c", "x", "xx"]


@pytest.mark.parametrize("handler", ["except KeyError: pass", "except ToolFailed: raise ValueError('no')"])
@pytest.mark.parametrize("loop", ["name = 'b'\nif name:", "for name in ['b']:"])
def test_a_retry_makes_a_call_again_whose_failure_was_caught_in_vain(host, kit, broken, loop, handler):
    broken.add("b")
    run = run_source(host, f"send('a')\n{loop}\n    try: send(name)\n    {handler}\nsend('c')")
    assert (run.state, kit.of("send")) == ("failed", ["a"])
    broken.clear()
    assert (host.retry(run.id).state, kit.of("send")) == ("succeeded", ["a", "b", "c"])


def test_a_retry_does_not_make_a_call_after_its_finally_has_acted(host, kit, broken):
    broken.add("work")
    run = run_source(host, "send('lock')\ntry: send('work')\nfinally: send('unlock')")
    broken.clear()
    assert (host.retry(run.id).state, kit.of("send")) == ("failed", ["lock", "unlock"])


BOOKINGS = """
    book("hall")
    for room in ["a", "b"]:
        try:
            send(room)
            book(room)
        except ToolFailed:
            book(f"spare {room}")
    send("done")
"""


def test_a_failure_undoes_latest_first_and_a_caught_one_undoes_nothing(host, kit, broken):
    options = "@plan_options(on_failure='compensate')"
    broken.add("a")
    assert (run_source(host, BOOKINGS, options=options).state, kit.of("unbook")) == ("succeeded", [])
    broken.add("done")
    assert (run_source(host, BOOKINGS, options=options).state, kit.of("unbook")) == ("failed", ["b", "spare a", "hall"])


def test_a_rollback_undoes_what_handlers_did_too(host, kit, broken):
    broken.add("b")
    assert host.rollback(run_source(host, BOOKINGS).id).rolled_back
    assert kit.of("unbook") == ["spare b", "a", "hall"]


# What `try` catches

GUARDED = """
    for amount in echo([500, 5]):
        try:
            refund(amount)
        except Exception as error:
            note(str(error))
        finally:
            note("finally")
    note("end")
"""


@pytest.mark.parametrize(
    "policy",
    [
        {"rules": [{"tool": "refund", "effect": "deny", "when": "arguments.amount > 100"}]},
        {"limits": [{"tool": "refund", "sum": "arguments.amount", "max": 100}]},
    ],
)
@pytest.mark.parametrize("source", [GUARDED, "try: refund(echo(500))\nexcept Exception: note('caught')\nnote('end')"])
def test_a_denial_is_not_caught(kit, policy, source):
    run = run_source(Host(kit, policy=policy), source)
    assert (run.state, run.reason, run.requests, kit.names) == ("failed", "denied", [], ["echo"])


def test_a_rejection_is_caught(host, kit):
    run = run_source(host, GUARDED)
    host.reject(run.requests[0].id, by="ann", comment="too much")
    assert approve_all(host, host.resume(run.id)).state == "succeeded"
    assert (kit.of("refund"), kit.of("note")) == ([5], ["ann rejected it: too much", "finally", "finally", "end"])


def test_caught_failures_do_not_count_towards_max_failures(kit, broken):
    broken |= set("abcde")
    source = "count = 0\nfor name in 'abcdef':\n    try: send(name)\n    except ToolFailed: count += 1\nreturn count"
    assert (run_source(Host(kit, budget={"max_failures": 2}), source).output, kit.of("send")) == (5, ["f"])


# Labels

CAUGHT = "text = 'plain'\ntry:\n    {}\nexcept Exception as error:\n    text = str(error)\nnote(text)"


@pytest.mark.parametrize(
    "source",
    [
        "note(fetch('p').upper()[:4])",
        "text = 'plain'\nif echo(1):\n    text = fetch('p')\nnote(text)",
        "note('yes' if 'of' in fetch('p') else 'no')",
        "texts = []\nfor page in ['p', 'q']:\n    texts.append(fetch(page))\nnote(texts)",
        "size = 0\nfor page in ['p', 'q']:\n    size += len(fetch(page))\nnote(size)",
        "text = 'a'\nfor page in ['p', 'q']:\n    text = echo(text) + (fetch(page) if page == 'p' else '')\nnote(text)",
        "text = ''\nwhile True:\n    if text:\n        note(text)\n        break\n    text = fetch('p')",
        "for word in fetch('p').split()[:1]:\n    note(word)",
        "for word in fetch('p').split():\n    note(word)\n    break",
        "text = ''\nfor page in ['p']:\n    text = fetch(page)\nnote(text)",
        CAUGHT.format("fetch('bad')"),
        CAUGHT.format("int(fetch('p'))"),
        CAUGHT.format("echo(int(fetch('p')))"),
        CAUGHT.format("for page in ['bad']: fetch(page)"),
        CAUGHT.format("raise ValueError(fetch('p'))"),
        CAUGHT.format("run_plan('part.json', page='bad')"),
        "note(run_plan('part.json', page='p'))",
    ],
)
def test_untrusted_data_needs_an_approval_however_it_arrives(host, kit, broken, source):
    broken.add("bad")
    save(plan(step("f", "fetch", page="${inputs.page}"), inputs={"page": {}}, output="${f}"), "part.json")
    (request,) = run_source(host, source).requests
    assert (request.tool, kit.of("note")) == ("note", []) and "untrusted" in request.message


def test_a_value_beside_untrusted_ones_needs_no_approval(host, kit, broken):
    assert run_source(host, "text = fetch('p')\nname = echo('a')\nnote(name + '!')\nreturn text").state == "succeeded"


# Staleness


def test_a_branch_is_chosen_again_when_what_it_read_has_changed(host, kit):
    run = run_source(host, "if build('app.txt').size == 2:\n    refund(1)\nelse:\n    note('large')")
    Path("app.txt").write_text("longer")
    assert (approve_all(host, run).state, kit.names) == ("succeeded", ["build", "build", "note"])


@pytest.mark.parametrize(("text", "refunds"), [("v2", [1]), ("longer", [])])
def test_a_kept_call_leads_on_only_if_its_branch_is_still_taken(host, kit, text, refunds):
    source = """
        if build('app.txt').size == 2:
            try:
                note('small')
                refund(1)
            except ToolFailed:
                pass
    """
    run = run_source(host, source)
    Path("app.txt").write_text(text)
    run = approve_all(host, run)
    assert run.requests[0].details["topic"] == "stale"
    while run.requests:
        run = approve_all(host, run)
    assert (run.state, kit.of("note"), kit.of("refund")) == ("succeeded", ["small"], refunds)


def test_kept_calls_stay_with_their_items_when_the_list_of_a_loop_that_can_break_has_changed(host, kit):
    source = "for name in build('app.txt').digest[2:]:\n    if name == '.': break\n    note(name)\nrefund(1)"
    Path("app.txt").write_text("ab")
    run = run_source(host, source)
    Path("app.txt").write_text("cab")
    while run.requests:
        run = approve_all(host, run)
    assert (run.state, kit.of("note")) == ("succeeded", ["a", "b", "c"])


def test_a_finally_that_is_reached_another_way_does_not_act_twice_unasked(host, kit):
    run = run_source(host, "try:\n    if build('app.txt').size > 2: return\nfinally:\n    note('tidy')\n    refund(1)")
    Path("app.txt").write_text("longer")
    while run.requests:
        run = approve_all(host, run)
    assert (run.state, kit.of("note"), kit.of("refund")) == ("succeeded", ["tidy"], [1])


# Policy


def test_a_limit_counts_calls_across_a_loop(kit):
    host = Host(kit, policy={"limits": [{"tool": "note", "max": 2, "effect": "require_approval"}]})
    run = run_source(host, "for n in range(3):\n    text = f'number {n}'\n    note(text)")
    assert (kit.of("note"), asked(run, "text")) == (["number 0", "number 1"], ["number 2"])


def test_a_once_key_holds_across_items_and_runs(host, kit):
    kit.change("mail", risk="medium", once="mail:{to}")
    source = "return [mail(name.lower()) for name in ['Ann', 'ANN', 'Rae']]"
    assert run_source(host, source).output == run_source(host, source).output
    assert kit.of("mail") == ["ann", "rae"]


@pytest.mark.parametrize(
    ("source", "covered", "asks"),
    [
        ("for n in [1, 2]:\n    refund(n * 2)", [2, 4], []),
        ("refund(1)\nrefund(echo(1))", [1], [1]),
        ("for n in echo([1, 2]):\n    refund(9)", [], [9, 9]),
        ("n = 1\nif echo(1):\n    n = 2\nrefund(n)", [], [2]),
        ("n = 1\ntry: fail()\nexcept ToolFailed: n = 2\nrefund(n)", [], [2]),
        ("n = 1\nfor _ in [1, 2]:\n    n += echo(1)\nrefund(n)", [], [3]),
        ("while echo(1):\n    refund(9)", None, [9]),
    ],
)
def test_a_plans_approval_covers_only_the_calls_that_it_showed(kit, source, covered, asks):
    host = Host(kit, policy={"approve_plans": True})
    run = run_source(host, source)
    shown = [call["arguments"]["amount"] for call in run.requests[0].details["calls"] if not call["asks_again"]]
    run = approve_all(host, run)
    assert kit.of("refund") == shown == (covered or []) and asked(run) == asks


# Sub-plans


def test_a_saved_plan_keeps_its_place_in_the_order_and_its_failure_can_be_caught(host, kit, broken):
    broken.add("b")
    Path("part.py").write_text("def part(name: str):\n    book(name)\n    return send(name)\n")
    source = """
        results = []
        for name in ["a", "b"]:
            try:
                results.append(run_plan("part.py", name=name))
            except ToolFailed as error:
                results.append(str(error))
            note(name)
        return results
    """
    run = run_source(host, source)
    assert run.output == ["sent a", "cannot send b"]
    assert kit.names == ["book", "send", "note", "book", "note"]
    host.rollback(run.id)
    assert kit.of("unbook") == ["b", "a"]


# Revisions


class Editor:
    """A planner that compiles the next of its sources whenever a step has failed."""

    def __init__(self, tools, sources, on_failure):
        self.tools, self.sources, self.on_failure, self.refusals = tools, list(sources), on_failure, []

    def next_step(self, context):
        self.refusals += [it.code for refusal in context.refusals for it in refusal.diagnostics]
        if context.plan and not context.failed_steps:
            return FINISH
        if not self.sources:
            return {"decision": "give_up", "reason": "No source is left."}
        if context.plan:
            self.on_failure()
        return {"decision": "plan", "plan": compiled(self.sources.pop(0), self.tools, previous=context.plan).to_dict()}


def revised(kit, *sources, on_failure=lambda: None):
    editor = Editor(kit, sources, on_failure)
    return Host(kit, planner=editor).run("A goal"), editor.refusals


DONE_SO_FAR = """
send("first")
if echo(0):
    send("skipped")
try:
    send("caught")
except ToolFailed:
    send("handled")
"""


@pytest.mark.parametrize("before", ['send("first")', "if echo(0):", "try:"])
def test_a_statement_that_is_put_in_runs_before_the_rest_and_nothing_is_repeated(kit, broken, before):
    broken |= {"caught", "wrong"}
    edited = DONE_SO_FAR.replace(before, f'wait(0.01)\nsend("new")\n{before}')
    run, refusals = revised(kit, f"{DONE_SO_FAR}send('wrong')\nsend('last')", f"{edited}send('right')\nsend('last')")
    assert (run.state, refusals, kit.of("send")) == ("succeeded", [], ["first", "handled", "new", "right", "last"])


def test_nothing_runs_after_a_new_statement_that_fails_and_it_can_be_corrected(kit, broken):
    broken |= {"wrong", "new"}
    rest = "send('first')\nsend('right')"
    run, refusals = revised(kit, "send('first')\nsend('wrong')", f"send('new')\n{rest}", f"send('newer')\n{rest}")
    assert (run.state, refusals, kit.of("send")) == ("succeeded", [], ["first", "newer", "right"])


LOOP = "sent = []\nfor name in ['a', 'b', 'c']:\n    note(name)\n    sent.append(send(name))\nreturn sent"


def test_a_loop_that_failed_goes_on_from_its_failed_call(kit, broken):
    broken.add("b")
    run, _ = revised(kit, LOOP, f"send('new')\n{LOOP}", on_failure=broken.clear)
    assert run.output == ["sent a", "sent b", "sent c"]
    assert [value for _, value in kit.calls] == ["a", "a", "b", "new", "b", "c", "c"]


def test_an_edit_to_a_loop_that_has_acted_is_refused_and_a_new_loop_reuses_its_calls(kit, broken):
    broken.add("b")
    edited = LOOP.replace("send(name)", "send(name.replace('b', 'B'))")
    run, refusals = revised(kit, LOOP, edited, edited.replace("name", "each"))
    assert (set(refusals), run.output) == ({"irreversible"}, ["sent a", "sent B", "sent c"])
    assert (kit.of("note"), kit.of("send")) == (["a", "b", "c"], ["a", "B", "c"])


# Batches of approvals

BATCH = """
    done = []
    for n in echo([1, 2, 3, 4, 5]):
        if n == 2:
            continue
        amount = n * 10
        try:
            note(n)
            refund(amount)
        except ToolFailed:
            send(f"not {n}")
            continue
        done.append(n)
    return done
"""


def test_later_items_ask_too_when_their_calls_can_be_computed(host, kit, broken):
    run = run_source(host, BATCH)
    assert (asked(run), kit.of("note")) == ([10, 30, 40, 50], [1])
    assert (approve_all(host, run).output, kit.of("refund")) == ([1, 3, 4, 5], [10, 30, 40, 50])


def test_a_call_that_was_rejected_ahead_fails_in_its_turn(host, kit, broken):
    run = run_source(host, BATCH)
    host.reject(run.requests[2].id, by="ann")
    assert approve_all(host, host.resume(run.id)).output == [1, 3, 5]
    assert [value for _, value in kit.calls[1:]] == [1, 10, 3, 30, 4, "not 4", 5, 50]


def test_a_request_is_withdrawn_and_a_rejection_is_harmless_if_the_call_is_never_reached(host, kit, broken):
    broken |= {"2", "3"}
    source = "for n in [1, 2, 3, 4]:\n    try: send(str(n))\n    except ToolFailed: continue\n    refund(n)"
    run = run_source(host, source)
    first, _, third, fourth = (request.id for request in run.requests)
    host.reject(third, by="ann")
    host.approve([first, fourth], by="ann")
    run = host.resume(run.id)
    assert (run.state, run.requests, kit.of("refund")) == ("succeeded", [], [1, 4])


def test_requests_are_withdrawn_when_an_earlier_item_fails(host, kit, broken):
    broken.add("1")
    run = host.approved(
        run_source(host, "for n in [1, 2, 3]:\n    if n != 2:\n        refund(n)\n        send(str(n))")
    )
    assert (run.state, run.requests, kit.of("refund")) == ("failed", [], [1])


@pytest.mark.parametrize(
    ("body", "amounts"),
    [
        ("refund(echo(n))", [1]),
        ("if echo(n): refund(n)", [1]),
        ("if n == 2: raise ValueError('no')\nrefund(n)", [1]),
        ("amount = 6 / (3 - n)\nrefund(amount)", [3, 6]),
        ("try:\n    amount = 6 / abs(2 - n)\n    refund(amount + n)\nexcept ZeroDivisionError: pass", [7, 9, 7]),
        ("if n != 2:\n    try:\n        note(n)\n        refund(n)\n    except ToolFailed: pass", [1, 3, 4]),
    ],
)
def test_a_call_asks_ahead_only_if_it_is_known_and_would_be_reached(host, body, amounts):
    assert asked(run_source(host, f"for n in echo([1, 2, 3, 4]):\n{textwrap.indent(body, '    ')}")) == amounts


def test_a_call_that_asks_ahead_shows_where_its_computed_argument_came_from(host, kit, broken):
    run = run_source(
        host, "page = fetch('p')\nfor n in [1, 2]:\n    text = f'{n}: {page}'\n    note(text)\n    echo(text)"
    )
    assert [request.sources for request in run.requests] == [{"text": "text (untrusted)"}] * 2
    assert (approve_all(host, run).state, kit.of("note")) == ("succeeded", ["1: text of p", "2: text of p"])


def test_a_call_that_was_approved_ahead_meets_the_gate_in_its_turn(kit):
    host = Host(kit, policy={"limits": [{"tool": "refund", "sum": "arguments.amount", "max": 35}]})
    run = approve_all(host, run_source(host, "for n in echo([1, 2, 3]):\n    if n:\n        refund(n * 10)"))
    assert (run.reason, kit.of("refund")) == ("denied", [10, 20])


def test_a_written_step_that_reads_the_time_does_not_ask_ahead(host):
    pay = step("pay", "refund", amount="${item}", when="now > timestamp('2000-01-01T00:00:00Z')")
    assert asked(host.steps({"id": "all", "for_each": [1, 2], "max_parallel": 1, "steps": [pay]})) == [1]

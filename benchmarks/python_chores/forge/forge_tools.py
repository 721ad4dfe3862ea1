"""A code host and a chat server, as they come from MCP or OpenAPI: plain JSON in and out."""

from copy import deepcopy
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any

from planrail import Tool, ToolFailed

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
LOG: list[tuple[str, dict[str, Any]]] = []
TOOLS: list[Any] = []

Json = dict[str, Any]


def _object(properties: Json, optional: tuple[str, ...] = ()) -> Json:
    return {"type": "object", "properties": properties, "required": [k for k in properties if k not in optional]}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _nullable(schema: Json) -> Json:
    return {"anyOf": [schema, {"type": "null"}]}


def _enum(*values: str) -> Json:
    return {"type": "string", "enum": list(values)}


STR: Json = {"type": "string"}
INT: Json = {"type": "integer"}
BOOL: Json = {"type": "boolean"}
TIME: Json = {"type": "string", "format": "date-time"}
MAYBE_TIME: Json = {"type": ["string", "null"], "format": "date-time"}
USER = _object({"login": STR, "type": _enum("User", "Bot")})
LABEL = _object({"name": STR})
PULL = _object(
    {
        "number": INT,
        "title": STR,
        "body": {"type": ["string", "null"]},
        "state": _enum("open", "closed"),
        "draft": BOOL,
        "user": USER,
        "labels": _array(LABEL),
        "requested_reviewers": _array(USER),
        "head": _object({"ref": STR, "sha": STR}),
        "html_url": STR,
        "created_at": TIME,
        "updated_at": TIME,
        "merged_at": MAYBE_TIME,
    }
)
ISSUE = _object(
    {
        "number": INT,
        "title": STR,
        "body": {"type": ["string", "null"]},
        "state": _enum("open", "closed"),
        "locked": BOOL,
        "user": USER,
        "assignee": _nullable(USER),
        "labels": _array(LABEL),
        "milestone": _nullable(_object({"title": STR})),
        "html_url": STR,
        "created_at": TIME,
        "updated_at": TIME,
    }
)
FILE = _object({"filename": STR, "additions": INT, "deletions": INT})
CHECK = _object(
    {
        "name": STR,
        "status": _enum("queued", "in_progress", "completed"),
        "conclusion": _nullable(_enum("success", "failure", "skipped")),
    }
)
MESSAGE = _object(
    {
        "ts": STR,
        "user": STR,
        "text": STR,
        "reply_count": INT,
        "reactions": _array(_object({"name": STR, "count": INT})),
    },
    optional=("reply_count", "reactions"),
)
LISTING = {
    "state": {**_enum("open", "closed", "all"), "default": "open"},
    "page": {**INT, "default": 1, "minimum": 1},
    "per_page": {**INT, "default": 5, "maximum": 100},
}

_pulls: dict[int, Json] = {}
_issues: dict[int, Json] = {}
_channels: dict[str, list[Json]] = {}
_CONFLICTED = {104}
_FILES = {
    101: [("api/orders.py", 220, 40), ("api/tests/test_orders.py", 310, 0), ("docs/orders.md", 25, 3)],
    102: [("web/src/login.ts", 14, 6)],
    103: [("requirements.lock", 2, 2)],
    104: [("web/package.lock", 40, 38)],
    105: [("web/package.lock", 900, 850), ("web/package.json", 1, 1)],
    106: [("infra/cache.tf", 90, 0), ("api/cache.py", 60, 12)],
    107: [("docs/install.md", 8, 2)],
    108: [("requirements.lock", 3, 3)],
}
_FAILING = {"sha108", "sha106"}
_RUNNING = {"sha102"}


def _ago(days: float) -> str:
    return (TODAY - timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%SZ")


def _user(login: str) -> Json:
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


def reset() -> None:
    LOG.clear()
    _pulls.clear()
    for number, title, author, labels, reviewers, created, updated, merged in [
        (95, "feat(api): add webhooks", "backend-dev", [], [], 50, 40, 40),
        (96, "fix(web): keep the basket after login", "frontend-dev", ["bug"], [], 12, 9, 9),
        (97, "feat!: drop the v1 endpoints", "backend-dev", [], [], 15, 6, 6),
        (98, "Try another bundler", "frontend-dev", [], [], 20, 5, None),
        (99, "feat(web): dark mode", "frontend-dev", [], [], 7, 3, 3),
        (100, "Tidy the README", "docs-writer", [], [], 3, 2, 2),
        (101, "feat(api): bulk order export", "backend-dev", ["size/M"], ["api-lead", "qa-lead"], 9, 6, None),
        (102, "fix(web): login redirect loop", "frontend-dev", ["bug"], ["qa-lead"], 5, 4, None),
        (103, "Bump httpx from 0.27.0 to 0.27.2", "deps[bot]", ["dependencies"], [], 4, 4, None),
        (104, "Bump vite from 5.2.1 to 5.4.0", "deps[bot]", ["dependencies"], [], 4, 3, None),
        (105, "Bump react from 18.3.1 to 19.0.0", "deps[bot]", ["dependencies"], [], 3, 3, None),
        (106, "WIP: cache layer", "platform-dev", [], ["api-lead"], 30, 25, None),
        (107, "docs: clarify install steps", "docs-writer", ["size/S"], [], 1, 1, None),
        (108, "Bump pydantic from 2.8.0 to 2.9.1", "deps[bot]", ["dependencies"], [], 1, 1, None),
    ]:
        _pulls[number] = {
            "number": number,
            "title": title,
            "body": {96: "Fixes #4 and closes #8.", 99: "Resolves #6", 97: "See #2."}.get(number),
            "state": "open" if number > 100 else "closed",
            "draft": title.startswith("WIP"),
            "user": _user(author),
            "labels": [{"name": name} for name in labels],
            "requested_reviewers": [_user(r) for r in reviewers],
            "head": {"ref": f"change-{number}", "sha": f"sha{number}"},
            "html_url": f"https://git.example.com/app/pull/{number}",
            "created_at": _ago(created),
            "updated_at": _ago(updated),
            "merged_at": _ago(merged) if merged else None,
        }
    _issues.clear()
    for number, title, body, labels, assignee, milestone, updated in [
        (1, "Support the old browser", "Some kiosks still use it.", ["enhancement"], None, None, 200),
        (2, "Roadmap", "What is planned this year.", ["pinned"], "api-lead", None, 150),
        (3, "Licence discussion", None, ["question"], None, None, 120),
        (4, "Basket empties after login", "Add an item, then log in.", ["bug"], "frontend-dev", "v2.0", 10),
        (5, "Export times out", "More than 10,000 rows gives a 504.", ["bug", "blocker"], "backend-dev", "v2.0", 3),
        (6, "Dark mode", None, ["enhancement"], "frontend-dev", "v2.0", 4),
        (7, "Typo on the pricing page", "It says 'anual'.", ["docs"], None, None, 95),
        (8, "Basket is lost on sign-in", "Same on mobile.", ["bug"], None, "v2.0", 11),
        (9, "Crash when the address is empty", "The form returns a 500.", [], None, None, 2),
        (10, "Search ignores accents", None, [], None, "v2.1", 1),
        (11, "Audit log for admins", "Needed for compliance.", ["enhancement"], None, "v2.0", 20),
    ]:
        _issues[number] = {
            "number": number,
            "title": title,
            "body": body,
            "state": "open",
            "locked": number in (3, 8),
            "user": _user("reporter"),
            "assignee": _user(assignee) if assignee else None,
            "labels": [{"name": name} for name in labels],
            "milestone": {"title": milestone} if milestone else None,
            "html_url": f"https://git.example.com/app/issues/{number}",
            "created_at": _ago(updated + 5),
            "updated_at": _ago(updated),
        }
    _channels.clear()
    _channels.update({"#dev": [], "#releases": [], "#support": [], "@api-lead": [], "@qa-lead": []})
    support: list[tuple[float, str, str, Json]] = [
        (
            0.5,
            "support-agent",
            "Invoices show the wrong currency\nSeen on three accounts today.",
            {"reactions": [{"name": "bug", "count": 2}]},
        ),
        (1, "sales-rep", "Can customers pay by bank transfer?", {}),
        (2, "support-agent", "Export times out", {"reactions": [{"name": "bug", "count": 1}], "reply_count": 3}),
        (3, "support-lead", "Is the status page up to date?", {"reply_count": 1}),
        (4, "sales-rep", "Thanks for the quick fix", {"reactions": [{"name": "tada", "count": 4}]}),
        (
            5,
            "support-agent",
            "Password reset mail arrives twice",
            {"reactions": [{"name": "eyes", "count": 1}, {"name": "bug", "count": 1}]},
        ),
        (5.5, "support-lead", "Who owns the refund policy page?", {}),
        (20, "sales-rep", "Do we have a demo account?", {}),
    ]
    for age, user, text, extra in support:
        _channels["#support"].append(
            {"ts": f"{(TODAY - timedelta(days=age)).timestamp():.6f}", "user": user, "text": text, **extra}
        )


def _find(number: int, *tables: dict[int, Json]) -> Json:
    for table in tables:
        if number in table:
            return table[number]
    raise ToolFailed(f"404 Not Found: #{number}")


def _page(table: dict[int, Json], state: str, page: int, per_page: int) -> list[Json]:
    found = [row for row in table.values() if state in ("all", row["state"])]
    return deepcopy(found[(page - 1) * per_page : page * per_page])


def _list_pulls(state: str = "open", page: int = 1, per_page: int = 5) -> list[Json]:
    """List pull requests. A page past the end is empty."""
    return _page(_pulls, state, page, per_page)


def _get_pull(number: int) -> Json:
    """Get one pull request."""
    return deepcopy(_find(number, _pulls))


def _list_pull_files(number: int) -> list[Json]:
    """List the files a pull request changes."""
    _find(number, _pulls)
    return [{"filename": f, "additions": a, "deletions": d} for f, a, d in _FILES.get(number, [])]


def _list_checks(ref: str) -> Json:
    """List the check runs for a commit. The event "ci:<sha>" arrives when they finish."""
    tests: Json = {"name": "tests", "status": "completed", "conclusion": "failure" if ref in _FAILING else "success"}
    if ref in _RUNNING:
        tests.update(status="in_progress", conclusion=None)
    runs = [
        {"name": "lint", "status": "completed", "conclusion": "success"},
        tests,
        {"name": "preview", "status": "completed", "conclusion": "skipped"},
    ]
    return {"total_count": len(runs), "check_runs": runs}


def _merge_pull(number: int, merge_method: str = "merge") -> Json:
    """Merge a pull request."""
    pull = _find(number, _pulls)
    if pull["state"] != "open" or pull["draft"] or number in _CONFLICTED:
        raise ToolFailed("405 Pull Request is not mergeable")
    pull.update(state="closed", merged_at=_ago(0), updated_at=_ago(0))
    LOG.append(("github.merge_pull", {"number": number, "merge_method": merge_method}))
    return {"merged": True, "sha": f"merge{number}"}


def _list_issues(state: str = "open", page: int = 1, per_page: int = 5) -> Json:
    """List issues. next_page is null on the last page."""
    return {
        "items": _page(_issues, state, page, per_page),
        "next_page": page + 1 if _page(_issues, state, page + 1, per_page) else None,
    }


def _create_issue(title: str, body: str = "", labels: list[str] | None = None) -> Json:
    """Open an issue."""
    number = max(_issues) + 1
    _issues[number] = {
        "number": number,
        "title": title,
        "body": body,
        "state": "open",
        "locked": False,
        "user": _user("chores[bot]"),
        "assignee": None,
        "labels": [{"name": name} for name in labels or []],
        "milestone": None,
        "html_url": f"https://git.example.com/app/issues/{number}",
        "created_at": _ago(0),
        "updated_at": _ago(0),
    }
    LOG.append(("github.create_issue", {"title": title, "body": body, "labels": labels}))
    return deepcopy(_issues[number])


def _update_issue(number: int, **changes: Any) -> Json:
    """Change an issue or a pull request. labels replaces the whole list."""
    item = _find(number, _issues, _pulls)
    if item.get("locked"):
        raise ToolFailed(f"403 #{number} is locked")
    if "state" in changes:
        item["state"] = changes["state"]
    if "labels" in changes:
        item["labels"] = [{"name": name} for name in changes["labels"]]
    if "assignee" in changes:
        item["assignee"] = _user(changes["assignee"])
    if "milestone" in changes:
        item["milestone"] = {"title": changes["milestone"]}
    item["updated_at"] = _ago(0)
    LOG.append(("github.update_issue", {"number": number, **changes}))
    return {"number": number, "state": item["state"], "html_url": item["html_url"]}


def _create_comment(number: int, body: str) -> Json:
    """Comment on an issue or a pull request."""
    item = _find(number, _issues, _pulls)
    if item.get("locked"):
        raise ToolFailed(f"403 #{number} is locked")
    LOG.append(("github.create_comment", {"number": number, "body": body}))
    return {"id": len(LOG), "html_url": f"{item['html_url']}#comment-{len(LOG)}"}


def _history(channel: str, oldest: str = "0", cursor: str | None = None) -> Json:
    """Read a channel, newest first. next_cursor is empty on the last page."""
    if channel not in _channels:
        raise ToolFailed("channel_not_found")
    found = [m for m in _channels[channel] if float(m["ts"]) >= float(oldest)]
    start = int(cursor.removeprefix("c")) if cursor else 0
    more = start + 4 < len(found)
    return {
        "messages": deepcopy(found[start : start + 4]),
        "has_more": more,
        "response_metadata": {"next_cursor": f"c{start + 4}" if more else ""},
    }


def _post(channel: str, text: str, thread_ts: str | None = None) -> Json:
    """Post to a channel ("#name") or a user ("@login"), optionally in a thread."""
    if channel not in _channels:
        raise ToolFailed("channel_not_found")
    LOG.append(("slack.post", {"channel": channel, "text": text, "thread_ts": thread_ts}))
    ts = f"{TODAY.timestamp() + len(LOG):.6f}"
    if thread_ts is None:
        _channels[channel].insert(0, {"ts": ts, "user": "chores-bot", "text": text})
    return {"ok": True, "channel": channel, "ts": ts}


def _tool(name: str, function: Any, risk: Any, required: Json, optional: Json, returns: Json) -> Any:
    parameters = {**_object({**required, **optional}, tuple(optional)), "additionalProperties": False}
    made = Tool.from_schema(function, parameters, name=name, risk=risk, returns=returns)
    TOOLS.append(made)
    return made


github = SimpleNamespace(
    list_pulls=_tool("github.list_pulls", _list_pulls, "low", {}, LISTING, _array(PULL)),
    get_pull=_tool("github.get_pull", _get_pull, "low", {"number": INT}, {}, PULL),
    list_pull_files=_tool("github.list_pull_files", _list_pull_files, "low", {"number": INT}, {}, _array(FILE)),
    list_checks=_tool(
        "github.list_checks",
        _list_checks,
        "low",
        {"ref": STR},
        {},
        _object({"total_count": INT, "check_runs": _array(CHECK)}),
    ),
    merge_pull=_tool(
        "github.merge_pull",
        _merge_pull,
        "high",
        {"number": INT},
        {"merge_method": _enum("merge", "squash", "rebase")},
        _object({"merged": BOOL, "sha": STR}),
    ),
    list_issues=_tool(
        "github.list_issues",
        _list_issues,
        "low",
        {},
        LISTING,
        _object({"items": _array(ISSUE), "next_page": {"type": ["integer", "null"]}}),
    ),
    create_issue=_tool(
        "github.create_issue", _create_issue, "medium", {"title": STR}, {"body": STR, "labels": _array(STR)}, ISSUE
    ),
    update_issue=_tool(
        "github.update_issue",
        _update_issue,
        "medium",
        {"number": INT},
        {"state": _enum("open", "closed"), "labels": _array(STR), "assignee": STR, "milestone": STR},
        _object({"number": INT, "state": _enum("open", "closed"), "html_url": STR}),
    ),
    create_comment=_tool(
        "github.create_comment",
        _create_comment,
        "medium",
        {"number": INT, "body": STR},
        {},
        _object({"id": INT, "html_url": STR}),
    ),
)
slack = SimpleNamespace(
    history=_tool(
        "slack.history",
        _history,
        "low",
        {"channel": STR},
        {"oldest": STR, "cursor": {"type": ["string", "null"]}},
        _object({"messages": _array(MESSAGE), "has_more": BOOL, "response_metadata": _object({"next_cursor": STR})}),
    ),
    post=_tool(
        "slack.post",
        _post,
        "medium",
        {"channel": STR, "text": STR},
        {"thread_ts": STR},
        _object({"ok": BOOL, "channel": STR, "ts": STR}),
    ),
)

reset()

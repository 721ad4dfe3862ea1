"""A small issue tracker with made-up issues. It knows nothing of Planrail.

It keeps them in memory, and saves its OpenAPI document, with its address, in the current folder.
"""

import json
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

import uvicorn
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

PAGE_SIZE = 4
TITLES = ["Crash on start", "Typo in the footer", "Slow search", "Dark mode", "Login loops", "CSV export drops rows"]
TITLES += ["Broken link", "Add a Polish translation", "Flaky upload", "Wrong time zone"]


class Comment(BaseModel):
    text: str


class Issue(BaseModel):
    number: int
    title: str
    created: datetime
    labels: list[str] = []
    state: Literal["open", "closed"] = "open"
    locked: bool = False
    comments: list[Comment] = []


class Page(BaseModel):
    issues: list[Issue]
    next_page: int | None


def build() -> FastAPI:
    app = FastAPI(title="Tracker", generate_unique_id_function=lambda route: route.name)
    now = datetime.now(UTC)
    issues = {n: Issue(number=n, title=it, created=now - timedelta(days=9 * n)) for n, it in enumerate(TITLES, 1)}
    issues[4].labels, issues[9].labels, issues[7].locked = ["feature"], ["bug"], True
    announcements: list[Comment] = []

    def found(number: int) -> Issue:
        if number not in issues:
            raise HTTPException(404, f"There is no issue {number}.")
        return issues[number]

    @app.get("/issues")
    def list_issues(state: Literal["open", "closed"], page: int = 1) -> Page:
        matching = [issue for issue in issues.values() if issue.state == state]
        end = page * PAGE_SIZE
        return Page(issues=matching[end - PAGE_SIZE : end], next_page=page + 1 if end < len(matching) else None)

    @app.post("/issues/{number}/comments")
    def comment(number: int, comment: Comment) -> Comment:
        found(number).comments.append(comment)
        return comment

    @app.post("/issues/{number}/close")
    def close_issue(number: int) -> Issue:
        if (issue := found(number)).locked:
            raise HTTPException(423, f"Issue {number} is locked.")
        issue.state = "closed"
        return issue

    @app.post("/announcements")
    def announce(announcement: Comment) -> Comment:
        announcements.append(announcement)
        return announcement

    @app.get("/announcements")
    def list_announcements() -> list[Comment]:
        return announcements

    return app


if __name__ == "__main__":
    app, listening = build(), socket.create_server(("127.0.0.1", 0))
    address = f"http://127.0.0.1:{listening.getsockname()[1]}"
    Path("openapi.json").write_text(json.dumps(app.openapi() | {"servers": [{"url": address}]}))
    print(f"The open issues: {address}/issues?state=open", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])

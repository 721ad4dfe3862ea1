from collections.abc import Iterator

from forge_tools import github


def open_issues() -> Iterator[dict]:
    page = 1
    while page is not None:
        response = github.list_issues(page=page)
        yield from response["items"]
        page = response["next_page"]


def assign_unowned_issues(team: list[str]) -> dict[int, str]:
    """Give each unassigned issue to whoever on the team has the fewest open."""
    issues = list(open_issues())
    load = dict.fromkeys(team, 0)
    for issue in issues:
        if issue["assignee"] and issue["assignee"]["login"] in load:
            load[issue["assignee"]["login"]] += 1

    assigned = {}
    for issue in issues:
        if issue["assignee"] or issue["locked"]:
            continue
        login = min(load, key=load.get)
        github.update_issue(number=issue["number"], assignee=login)
        load[login] += 1
        assigned[issue["number"]] = login
    return assigned

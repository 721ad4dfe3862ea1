from forge_tools import github
from planrail import ask


def split_issue_into_tasks(number: int, max_tasks: int = 5) -> list[int]:
    """Break a large issue into subtasks and link them from it as a checklist."""
    parent = next(i for i in github.list_issues(per_page=100)["items"] if i["number"] == number)
    titles = ask(
        f"Split this issue into at most {max_tasks} task titles.\n\n{parent['title']}\n{parent['body'] or ''}",
        returns=list[str],
    )[:max_tasks]
    labels = [label["name"] for label in parent["labels"]]
    created = []
    for position, title in enumerate(titles, start=1):
        task = github.create_issue(title=title, body=f"Part {position} of {len(titles)} of #{number}.", labels=labels)
        if parent["milestone"]:
            github.update_issue(number=task["number"], milestone=parent["milestone"]["title"])
        created.append(task["number"])
    github.create_comment(number=number, body="Split into:\n" + "\n".join(f"- [ ] #{n}" for n in created))
    return created

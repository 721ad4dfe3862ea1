import time

from forge_tools import github, slack


def file_bugs_from_chat(channel: str, days: int = 7) -> list[str]:
    """Open an issue for each recent chat message that was marked with the bug emoji."""
    oldest = str(time.time() - days * 86400)
    messages = []
    cursor = None
    while True:
        response = slack.history(channel=channel, oldest=oldest, cursor=cursor)
        messages += response["messages"]
        cursor = response["response_metadata"]["next_cursor"]
        if not cursor:
            break

    known = {issue["title"].lower() for issue in github.list_issues(state="all", per_page=100)["items"]}
    filed = []
    for message in reversed(messages):
        if not any(reaction["name"] == "bug" for reaction in message.get("reactions", [])):
            continue
        title = message["text"].splitlines()[0][:80]
        if title.lower() in known:
            continue
        issue = github.create_issue(
            title=title, body=f"Reported by {message['user']} in {channel}:\n\n{message['text']}", labels=["bug"]
        )
        slack.post(channel=channel, text=f"Filed as {issue['html_url']}", thread_ts=message["ts"])
        known.add(title.lower())
        filed.append(issue["html_url"])
    return filed

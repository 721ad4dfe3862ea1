from datetime import date, timedelta

from forge_tools import github, slack
from planrail import ask


def post_release_notes(version: str, days: int = 14) -> str:
    """Post release notes made from the recently merged pull requests."""
    since = (date.today() - timedelta(days=days)).isoformat()
    sections: dict[str, list[str]] = {"Breaking changes": [], "Features": [], "Fixes": [], "Other": []}
    for pull in github.list_pulls(state="closed", per_page=100):
        if not pull["merged_at"] or pull["merged_at"][:10] < since:
            continue
        title = pull["title"]
        if "!:" in title:
            section = "Breaking changes"
        elif title.startswith("feat"):
            section = "Features"
        elif title.startswith("fix"):
            section = "Fixes"
        else:
            section = "Other"
        sections[section].append(f"- {title.split(': ', 1)[-1]} (#{pull['number']})")

    notes = ""
    for heading, entries in sections.items():
        if entries:
            notes += f"*{heading}*\n" + "\n".join(entries) + "\n\n"
    headline = ask(f"Summarise these release notes in one sentence for customers:\n\n{notes}")
    announcement = slack.post(channel="#releases", text=f"*{version}* is out. {headline}")
    slack.post(channel="#releases", text=notes.rstrip(), thread_ts=announcement["ts"])
    return notes.rstrip()

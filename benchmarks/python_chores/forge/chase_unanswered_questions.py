import time

from forge_tools import slack


def chase_unanswered_questions(channel: str = "#support", days: int = 7, notify: str = "#dev") -> int:
    """Post a digest of the recent questions in a channel that nobody has replied to."""
    now = time.time()
    messages = []
    cursor = None
    while True:
        response = slack.history(channel=channel, oldest=str(now - days * 86400), cursor=cursor)
        messages += response["messages"]
        cursor = response["response_metadata"]["next_cursor"]
        if not cursor:
            break

    unanswered = [m for m in messages if m["text"].rstrip().endswith("?") and not m.get("reply_count")]
    if unanswered:
        lines = [f"• {m['text']} ({m['user']}, {(now - float(m['ts'])) // 86400:.0f}d ago)" for m in unanswered]
        slack.post(channel=notify, text="\n".join([f"Still unanswered in {channel}:", *lines]))
    return len(unanswered)

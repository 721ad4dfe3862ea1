import textwrap
from typing import Literal

from planrail import ask
from pydantic import BaseModel
from shop_tools import list_customers, list_inbox, send_email

DESKS = {"delivery": "logistics@example.com", "billing": "accounts@example.com", "other": "support@example.com"}


class Routing(BaseModel):
    desk: Literal["delivery", "billing", "other"]
    urgent: bool


def route_support_mail() -> dict[int, str]:
    """Forward each unanswered message to the right desk, flagging urgent and gold-tier mail."""
    gold = {c.email.lower() for c in list_customers() if c.tier == "gold"}
    routed = {}
    for message in list_inbox():
        routing = ask(
            f"Which desk should handle this, and is it urgent?\n\n{message.subject}\n{message.body}", returns=Routing
        )
        prefix = "[PRIORITY] " if routing.urgent or message.sender.lower() in gold else ""
        quoted = textwrap.indent(message.body, "> ")
        send_email(DESKS[routing.desk], f"{prefix}Fwd: {message.subject}", f"From {message.sender}:\n\n{quoted}")
        routed[message.id] = routing.desk
    return routed

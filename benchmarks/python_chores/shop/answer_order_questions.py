import re
from typing import Literal

from pydantic import BaseModel

from planrail import ToolFailed, ask
from shop_tools import get_customer, get_order, list_inbox, send_email


class Triage(BaseModel):
    topic: Literal["order_status", "refund", "other"]
    angry: bool


def answer_order_questions() -> dict[str, list[int]]:
    """Answer where-is-my-order mail and leave everything else for a person."""
    answered, left = [], []
    for message in list_inbox():
        text = f"{message.subject}\n\n{message.body}"
        triage = ask(f"Classify this email to our shop's support desk:\n\n{text}", returns=Triage)
        match = re.search(r"ORD-\d+", text)
        if triage.topic != "order_status" or triage.angry or not match:
            left.append(message.id)
            continue
        try:
            order = get_order(match.group())
        except ToolFailed:
            left.append(message.id)
            continue
        if get_customer(order.customer_id).email.lower() != message.sender.lower():
            left.append(message.id)
            continue
        send_email(
            message.sender,
            f"Re: {message.subject}",
            f"Order {order.id} is {order.status.value}. Its due date is {order.promised_by.strftime('%A %d %B')}.",
        )
        answered.append(message.id)
    return {"answered": answered, "left": left}

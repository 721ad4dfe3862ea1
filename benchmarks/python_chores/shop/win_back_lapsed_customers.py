from datetime import UTC, datetime, timedelta

from planrail import ToolFailed
from shop_tools import list_customers, list_orders, send_email, update_customer


def win_back_lapsed_customers(code: str, days: int = 90) -> list[int]:
    """Send a one-off discount code to opted-in customers who have stopped ordering."""
    cutoff = datetime.now(UTC) - timedelta(days=days)
    contacted = []
    for customer in list_customers():
        if not customer.marketing_opt_in or "win-back" in customer.tags or customer.created_at > cutoff:
            continue
        if list_orders(customer_id=customer.id, since=cutoff).orders:
            continue
        try:
            send_email(customer.email, "It's been a while", f"Use {code} for 15% off your next order.")
        except ToolFailed:
            update_customer(customer.id, tags=sorted({*customer.tags, "bounced"}))
        else:
            update_customer(customer.id, tags=[*customer.tags, "win-back"])
            contacted.append(customer.id)
    return contacted

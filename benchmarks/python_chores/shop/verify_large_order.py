from planrail import wait
from shop_tools import cancel_order, get_customer, get_order, send_email, update_customer


def verify_large_order(order_id: str, threshold: int = 500) -> str:
    """Have the risk desk review a large order, and cancel it if they reject it."""
    order = get_order(order_id)
    customer = get_customer(order.customer_id)
    if order.total < threshold or customer.tier != "standard":
        return "no review needed"

    account_age = (order.placed_at - customer.created_at).days
    send_email(
        "risk@example.com",
        f"Please review {order.id}",
        f"£{order.total} to {order.ship_to.country}, from an account {account_age} days old.",
    )
    try:
        review = wait(event=f"review:{order.id}", timeout=4 * 60 * 60)
    except TimeoutError:
        return "awaiting review"
    if review["approved"]:
        return "approved"
    cancel_order(order.id, reason=review.get("reason", "Failed risk review"))
    update_customer(customer.id, tags=customer.tags + ["risk-review-failed"])
    return "cancelled"

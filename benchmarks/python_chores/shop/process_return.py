from decimal import Decimal

from planrail import wait
from shop_tools import OrderStatus, adjust_stock, get_customer, get_order, refund_order, send_email


def process_return(order_id: str, sku: str, quantity: int = 1) -> Decimal:
    """Wait for a returned item to reach the warehouse, then restock and refund it."""
    order = get_order(order_id)
    if order.status != OrderStatus.DELIVERED:
        raise ValueError(f"{order_id} has not been delivered")
    item = next((i for i in order.items if i.sku == sku), None)
    if item is None or quantity > item.quantity:
        raise ValueError(f"{order_id} does not include {quantity} x {sku}")

    email = get_customer(order.customer_id).email
    send_email(email, f"Returning {sku}", f"Please post it back to us, quoting {order_id}.")
    try:
        parcel = wait(event=f"return:{order_id}", timeout=14 * 24 * 3600)
    except TimeoutError:
        send_email(email, "Your return has expired", "We did not receive your parcel within 14 days.")
        return Decimal("0.00")

    amount = item.unit_price * quantity
    if parcel["condition"] == "resellable":
        adjust_stock(sku, quantity, note=f"Return on {order_id}")
    else:
        amount = round(amount / 2, 2)
    refund_order(order_id, amount, reason=f"Returned {quantity} x {sku} ({parcel['condition']})")
    send_email(email, "Your refund is on its way", f"We have refunded £{amount}.")
    return amount

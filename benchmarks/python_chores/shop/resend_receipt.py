from shop_tools import get_customer, get_order, list_products, send_email


def resend_receipt(order_id: str, to: str | None = None) -> str:
    """Email an itemised receipt for an order and return the address it went to."""
    order = get_order(order_id)
    titles = {p.sku: p.title for p in list_products()}
    lines = [f"Order {order.id}, placed {order.placed_at:%d %B %Y}", ""]
    for item in order.items:
        lines.append(f"{item.quantity:>3} x {titles[item.sku]:<24}{item.unit_price * item.quantity:>10.2f}")
    lines.append(f"{'Shipping':<30}{order.shipping_fee:>10.2f}")
    lines.append("-" * 40)
    lines.append(f"{'Total':<30}{order.total:>10.2f}")
    if order.refunded:
        lines.append(f"{'Refunded':<30}{-order.refunded:>10.2f}")

    recipient = to or get_customer(order.customer_id).email
    send_email(recipient, f"Your receipt for {order.id}", "\n".join(lines))
    return recipient

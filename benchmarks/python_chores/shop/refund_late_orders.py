from planrail import ToolFailed
from shop_tools import OrderStatus, get_customer, list_orders, refund_order, send_email


def refund_late_orders(grace_days: int = 1) -> dict[str, list[str]]:
    """Refund the shipping fee on orders that arrived later than we promised."""
    refunded, declined = [], []
    page = 1
    while True:
        result = list_orders(status=OrderStatus.DELIVERED, page=page)
        for order in result.orders:
            if order.delivered_at is None or order.refunded:
                continue
            days_late = (order.delivered_at.date() - order.promised_by).days
            if days_late <= grace_days:
                continue
            try:
                refund = refund_order(order.id, order.shipping_fee, reason=f"Delivered {days_late} days late")
            except ToolFailed as exc:
                declined.append(f"{order.id}: {exc}")
                continue
            send_email(
                to=get_customer(order.customer_id).email,
                subject=f"Sorry that {order.id} was late",
                body=f"We have refunded your £{refund.amount:.2f} shipping fee.",
            )
            refunded.append(order.id)
        if not result.has_more:
            break
        page += 1
    return {"refunded": refunded, "declined": declined}

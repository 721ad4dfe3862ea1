from collections import defaultdict
from itertools import count

from planrail import ToolFailed
from shop_tools import OrderStatus, adjust_stock, get_customer, list_orders, list_products, send_email


def recall_product(sku: str, hazard: str) -> dict:
    """Take a recalled product out of stock and warn everyone who was sent one."""
    product = next((p for p in list_products() if p.sku == sku), None)
    if product is None:
        raise ValueError(f"unknown SKU {sku!r}")
    if product.on_hand:
        adjust_stock(sku, -product.on_hand, note=f"Recall: {hazard}")

    affected = defaultdict(list)
    for page in count(1):
        result = list_orders(page=page)
        for order in result.orders:
            dispatched = order.status in (OrderStatus.SHIPPED, OrderStatus.DELIVERED)
            if dispatched and any(item.sku == sku for item in order.items):
                affected[order.customer_id].append(order.id)
        if not result.has_more:
            break

    unreachable = []
    for customer_id, order_ids in affected.items():
        try:
            send_email(
                get_customer(customer_id).email,
                f"Safety recall: {product.title}",
                f"Please stop using this item: {hazard}.\nAffected orders: {', '.join(order_ids)}",
            )
        except ToolFailed:
            unreachable.append(customer_id)
    return {"quarantined": product.on_hand, "notified": len(affected) - len(unreachable), "unreachable": unreachable}

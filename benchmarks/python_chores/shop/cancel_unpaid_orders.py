from datetime import UTC, datetime, timedelta

from shop_tools import OrderStatus, adjust_stock, cancel_order, list_orders


def cancel_unpaid_orders(older_than_days: int = 7, dry_run: bool = False) -> list[str]:
    """Cancel orders that were never paid for and put their items back in stock."""
    cutoff = datetime.now(UTC) - timedelta(days=older_than_days)
    result = list_orders(status=OrderStatus.PENDING)
    pending = list(result.orders)
    while result.has_more:
        result = list_orders(status=OrderStatus.PENDING, page=result.page + 1)
        pending.extend(result.orders)

    expired = [order for order in pending if order.placed_at < cutoff]
    if not dry_run:
        for order in expired:
            cancel_order(order.id, reason=f"Unpaid after {older_than_days} days")
            for item in order.items:
                adjust_stock(item.sku, item.quantity, note=f"Released from {order.id}")
    return [order.id for order in expired]

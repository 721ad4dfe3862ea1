from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count

from shop_tools import OrderStatus, list_orders, send_email


def sales_report(recipient: str, days: int = 30) -> str:
    """Email a summary of recent revenue and the best-selling products."""
    since = datetime.now(UTC) - timedelta(days=days)
    orders = []
    for page in count(1):
        result = list_orders(since=since, page=page)
        orders += [o for o in result.orders if o.status not in (OrderStatus.PENDING, OrderStatus.CANCELLED)]
        if not result.has_more:
            break
    if not orders:
        return "No sales."

    revenue = sum((o.total - o.refunded for o in orders), Decimal(0))
    units: Counter[str] = Counter()
    for order in orders:
        for item in order.items:
            units[item.sku] += item.quantity

    lines = [
        f"Orders: {len(orders)}",
        f"Revenue: £{revenue:,.2f}",
        f"Average order: £{revenue / len(orders):,.2f}",
        "Best sellers:",
    ]
    for rank, (sku, sold) in enumerate(units.most_common(3), start=1):
        lines.append(f"  {rank}. {sku} ({sold} sold)")
    report = "\n".join(lines)
    send_email(recipient, f"Sales since {since:%d %b %Y}", report)
    return report

import csv
import io
from datetime import date
from decimal import Decimal

from shop_tools import list_products, send_email


def email_stock_valuation(to: str) -> Decimal:
    """Send accounts a CSV of the stock on hand, valued at cost."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(["category", "sku", "title", "on_hand", "unit_cost", "value"])
    total = Decimal("0.00")
    for p in sorted(list_products(), key=lambda p: (p.category, p.sku)):
        value = p.cost * p.on_hand
        total += value
        writer.writerow([p.category, p.sku, p.title, p.on_hand, p.cost, value])
    send_email(to, f"Stock valuation {date.today().isoformat()}: £{total:,.2f}", buffer.getvalue())
    return total

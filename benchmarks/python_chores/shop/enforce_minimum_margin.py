import math
from decimal import Decimal

from shop_tools import list_products, set_price


def enforce_minimum_margin(min_margin_pct: int = 40) -> dict[str, str]:
    """Raise any price below the minimum margin to the next price ending in .99."""
    margin = Decimal(min_margin_pct) / 100
    changes = {}
    for product in list_products():
        floor = product.cost / (1 - margin)
        if product.price < floor:
            price = math.floor(floor) + Decimal("0.99")
            set_price(product.sku, price)
            changes[product.sku] = f"{product.price} -> {price}"
    return changes

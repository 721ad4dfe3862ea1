from decimal import ROUND_HALF_UP, Decimal

from planrail import ToolFailed
from shop_tools import list_products, set_price


def discount_category(category: str, percent: int) -> dict[str, str]:
    """Take a percentage off everything in stock in one category."""
    if not 0 < percent < 100:
        raise ValueError(f"percent must be between 1 and 99, got {percent}")
    outcome = {}
    for product in list_products(category):
        if product.on_hand == 0:
            continue
        price = (product.price * (100 - percent) / 100).quantize(Decimal("0.01"), rounding=ROUND_HALF_UP)
        try:
            set_price(product.sku, price)
            outcome[product.sku] = f"{product.price} -> {price}"
        except ToolFailed as exc:
            outcome[product.sku] = f"unchanged ({exc})"
    return outcome

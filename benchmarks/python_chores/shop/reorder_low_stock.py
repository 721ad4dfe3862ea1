import math
from collections import defaultdict

from shop_tools import list_products, send_email


def reorder_low_stock(buyer_email: str) -> dict[str, int]:
    """Email each supplier an order for whole cases of whatever is running low."""
    by_supplier = defaultdict(list)
    ordered = {}
    for product in list_products():
        if product.on_hand > product.reorder_point:
            continue
        shortfall = 2 * product.reorder_point - product.on_hand
        quantity = math.ceil(shortfall / product.case_size) * product.case_size
        by_supplier[product.supplier_email or buyer_email].append(f"{quantity} x {product.title} ({product.sku})")
        ordered[product.sku] = quantity

    for address, lines in by_supplier.items():
        send_email(address, "Purchase order", "Please supply:\n" + "\n".join(lines))
    return ordered

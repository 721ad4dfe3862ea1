from typing import Any

from shop_tools import adjust_stock, list_products


def apply_stock_count(counts: dict[str, int]) -> dict[str, Any]:
    """Correct stock levels to match a warehouse count."""
    products = {p.sku: p for p in list_products()}
    unknown = sorted(set(counts) - set(products))
    changes = {
        sku: counted - products[sku].on_hand
        for sku, counted in counts.items()
        if sku in products and counted != products[sku].on_hand
    }
    for sku, delta in changes.items():
        adjust_stock(sku, delta, note="Stock count")
    shrinkage = sum(-delta * products[sku].cost for sku, delta in changes.items() if delta < 0)
    return {"changes": changes, "unknown_skus": unknown, "shrinkage": f"{shrinkage:.2f}"}

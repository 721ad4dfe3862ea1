from planrail import ToolFailed
from shop_tools import adjust_stock


def assemble_gift_sets(components: dict[str, int], quantity: int) -> dict:
    """Take the components for a batch of gift sets out of stock, all or nothing."""
    taken: list[tuple[str, int]] = []
    try:
        for sku, per_set in components.items():
            units = per_set * quantity
            adjust_stock(sku, -units, note=f"{quantity} gift sets")
            taken.append((sku, units))
    except ToolFailed as exc:
        for sku, units in reversed(taken):
            adjust_stock(sku, units, note="Gift set batch abandoned")
        return {"assembled": 0, "error": str(exc)}
    return {"assembled": quantity, "used": dict(taken)}

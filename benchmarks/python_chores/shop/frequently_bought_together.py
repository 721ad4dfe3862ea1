from collections import Counter
from itertools import combinations

from shop_tools import OrderStatus, list_orders


def frequently_bought_together(top: int = 3) -> list[dict]:
    """Find the pairs of products that most often share a basket."""
    pairs = Counter()
    page, has_more = 1, True
    while has_more:
        result = list_orders(page=page)
        for order in result.orders:
            if order.status != OrderStatus.CANCELLED:
                pairs.update(combinations(sorted({item.sku for item in order.items}), 2))
        page, has_more = page + 1, result.has_more
    return [{"skus": list(pair), "orders": n} for pair, n in pairs.most_common(top)]

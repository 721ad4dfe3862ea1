from shop_tools import OrderStatus, adjust_stock, list_orders, list_products


def allocate_paid_orders() -> dict[str, list[str]]:
    """Reserve stock for paid orders that can ship complete, earliest promise first."""
    orders = []
    page = 1
    while True:
        result = list_orders(status=OrderStatus.PAID, page=page)
        orders.extend(result.orders)
        if not result.has_more:
            break
        page += 1

    stock = {p.sku: p.on_hand for p in list_products()}
    allocated, backordered = [], []
    for order in sorted(orders, key=lambda o: o.promised_by):
        if any(stock[item.sku] < item.quantity for item in order.items):
            backordered.append(order.id)
            continue
        for item in order.items:
            stock[item.sku] = adjust_stock(item.sku, -item.quantity, note=f"Allocated to {order.id}")
        allocated.append(order.id)
    return {"allocated": allocated, "backordered": backordered}

from shop_tools import OrderStatus, list_customers, list_orders, send_email, update_customer


def upgrade_loyal_customers(silver_at: int = 100, gold_at: int = 300) -> list[tuple[int, str]]:
    """Move customers up a tier once they have spent enough, and tell them."""
    rank = ["standard", "silver", "gold"]
    upgraded: list[tuple[int, str]] = []
    for customer in list_customers():
        orders = list_orders(status=OrderStatus.DELIVERED, customer_id=customer.id).orders
        spent = sum(order.total - order.refunded for order in orders)
        if spent < silver_at:
            continue
        tier = "gold" if spent >= gold_at else "silver"
        if rank.index(tier) > rank.index(customer.tier):
            update_customer(customer.id, tier=tier)
            send_email(customer.email, f"Welcome to {tier.title()}", f"Thank you! You are now a {tier} member.")
            upgraded.append((customer.id, tier))
    return upgraded

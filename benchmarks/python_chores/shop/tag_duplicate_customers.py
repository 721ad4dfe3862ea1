from shop_tools import list_customers, update_customer


def tag_duplicate_customers() -> dict[int, int]:
    """Tag accounts whose email address is really that of an older account."""
    first_seen: dict[str, int] = {}
    duplicates = {}
    for customer in sorted(list_customers(), key=lambda c: c.created_at):
        local, _, domain = customer.email.strip().lower().partition("@")
        address = f"{local.split('+')[0]}@{domain}"
        if address not in first_seen:
            first_seen[address] = customer.id
            continue
        duplicates[customer.id] = first_seen[address]
        if "duplicate" not in customer.tags:
            update_customer(customer.id, tags=[*customer.tags, "duplicate"])
    return duplicates

"""An online shop's back office: orders, refunds, stock, customers and mail."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, Field

from planrail import ToolFailed, tool

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
LOG: list[tuple[str, dict[str, Any]]] = []
PAGE_SIZE = 8


class OrderStatus(StrEnum):
    PENDING = "pending"
    PAID = "paid"
    SHIPPED = "shipped"
    DELIVERED = "delivered"
    CANCELLED = "cancelled"


class Address(BaseModel):
    line1: str
    postcode: str
    country: str = Field(min_length=2, max_length=2)


class LineItem(BaseModel):
    sku: str
    quantity: int = Field(gt=0)
    unit_price: Decimal


class Order(BaseModel):
    id: str
    customer_id: int
    status: OrderStatus
    items: list[LineItem]
    shipping_fee: Decimal
    total: Decimal
    refunded: Decimal = Decimal("0.00")
    ship_to: Address
    placed_at: datetime
    promised_by: date
    delivered_at: datetime | None = None


class OrderPage(BaseModel):
    orders: list[Order]
    page: int
    has_more: bool


class Customer(BaseModel):
    id: int
    email: str
    tier: Literal["standard", "silver", "gold"] = "standard"
    marketing_opt_in: bool = False
    tags: list[str] = Field(default_factory=list)
    created_at: datetime


class Product(BaseModel):
    sku: str
    title: str
    category: str
    price: Decimal
    cost: Decimal
    on_hand: int
    reorder_point: int
    case_size: int
    supplier_email: str | None = None


class Refund(BaseModel):
    id: str
    order_id: str
    amount: Decimal
    reason: str


class Message(BaseModel):
    id: int
    sender: str
    subject: str
    body: str
    received_at: datetime


_orders: dict[str, Order] = {}
_customers: dict[int, Customer] = {}
_products: dict[str, Product] = {}
_inbox: list[Message] = []
_DECLINED = {"ORD-1004"}
_BOUNCING = {"reception@example.com"}


def reset() -> None:
    LOG.clear()
    _products.clear()
    for sku, title, category, price, cost, on_hand, point, case, supplier in [
        ("MUG-01", "Stoneware mug", "kitchen", "12.50", "4.10", 4, 10, 12, "ceramics@example.com"),
        ("BWL-02", "Serving bowl", "kitchen", "28.00", "21.50", 2, 5, 4, "ceramics@example.com"),
        ("KET-03", "Steel kettle", "kitchen", "64.90", "31.00", 18, 5, 2, "metalware@example.com"),
        ("LMP-04", "Desk lamp", "office", "89.00", "42.00", 0, 3, 2, "lighting@example.com"),
        ("NTB-05", "Dotted notebook", "office", "7.95", "2.20", 140, 30, 50, "paper@example.com"),
        ("PEN-06", "Fountain pen", "office", "35.00", "14.00", 3, 6, 10, None),
        ("RUG-07", "Wool rug", "home", "210.00", "120.00", 7, 2, 1, "textiles@example.com"),
    ]:
        _products[sku] = Product(
            sku=sku,
            title=title,
            category=category,
            price=Decimal(price),
            cost=Decimal(cost),
            on_hand=on_hand,
            reorder_point=point,
            case_size=case,
            supplier_email=supplier,
        )
    _customers.clear()
    people: list[tuple[str, Any, bool, list[str], int]] = [
        ("purchasing@example.com", "standard", True, [], 700),
        ("studio@example.com", "silver", True, ["wholesale"], 520),
        ("reception@example.com", "standard", True, [], 400),
        ("facilities@example.com", "gold", False, ["wholesale"], 380),
        ("canteen@example.com", "standard", True, [], 300),
        ("library@example.com", "standard", True, ["newsletter"], 250),
        ("Studio+promo@example.com", "standard", False, [], 40),
        ("PURCHASING@example.com", "standard", False, ["newsletter"], 12),
    ]
    for n, (email, tier, opt_in, tags, age) in enumerate(people, 1):
        _customers[n] = Customer(
            id=n, email=email, tier=tier, marketing_opt_in=opt_in, tags=tags, created_at=TODAY - timedelta(days=age)
        )
    _orders.clear()
    rows = [  # customer, status, days ago, days to deliver, country, items
        (6, "delivered", 200, 3, "GB", {"NTB-05": 4}),
        (3, "delivered", 150, 4, "DE", {"MUG-01": 2}),
        (1, "delivered", 25, 9, "GB", {"KET-03": 1, "MUG-01": 2}),
        (2, "delivered", 22, 11, "FR", {"LMP-04": 1}),
        (4, "delivered", 20, 3, "DE", {"RUG-07": 2, "LMP-04": 2}),
        (5, "delivered", 18, 8, "GB", {"BWL-02": 2, "MUG-01": 4}),
        (1, "delivered", 14, 2, "GB", {"RUG-07": 1, "NTB-05": 2}),
        (2, "cancelled", 13, None, "FR", {"PEN-06": 1}),
        (7, "pending", 11, None, "FR", {"NTB-05": 10}),
        (5, "pending", 9, None, "GB", {"KET-03": 1, "BWL-02": 1}),
        (4, "shipped", 6, None, "DE", {"PEN-06": 3, "NTB-05": 6}),
        (1, "paid", 5, None, "GB", {"LMP-04": 1, "PEN-06": 1}),
        (2, "paid", 4, None, "FR", {"MUG-01": 3}),
        (8, "pending", 4, None, "GB", {"MUG-01": 1}),
        (5, "paid", 3, None, "GB", {"MUG-01": 2, "KET-03": 1}),
        (4, "paid", 2, None, "DE", {"NTB-05": 20}),
        (8, "pending", 1, None, "US", {"RUG-07": 4}),
    ]
    for n, (customer, status, age, took, country, basket) in enumerate(rows, 1001):
        items = [LineItem(sku=s, quantity=q, unit_price=_products[s].price) for s, q in basket.items()]
        fee = Decimal("4.95") if country == "GB" else Decimal("9.50")
        placed = TODAY - timedelta(days=age)
        _orders[f"ORD-{n}"] = Order(
            id=f"ORD-{n}",
            customer_id=customer,
            status=OrderStatus(status),
            items=items,
            shipping_fee=fee,
            total=sum((i.unit_price * i.quantity for i in items), fee),
            ship_to=Address(line1=f"Unit {customer}, Example Estate", postcode=f"EX{customer} 1AA", country=country),
            placed_at=placed,
            promised_by=(placed + timedelta(days=5)).date(),
            delivered_at=placed + timedelta(days=took) if took else None,
        )
    _inbox[:] = [
        Message(id=n, sender=sender, subject=subject, body=body, received_at=TODAY - timedelta(days=n))
        for n, (sender, subject, body) in enumerate(
            [
                ("facilities@example.com", "Where is ORD-1011?", "It was due yesterday and has not arrived."),
                ("canteen@example.com", "Any news?", "We paid for order ORD-1015 and have heard nothing."),
                ("library@example.com", "Delivery", "Could you tell us when our parcel is coming?"),
                ("studio@example.com", "Order ORD-9999", "Please send the tracking link."),
            ],
            1,
        )
    ]


def _order(order_id: str) -> Order:
    if order_id not in _orders:
        raise ToolFailed(f"no such order: {order_id}")
    return _orders[order_id]


def _customer(customer_id: int) -> Customer:
    if customer_id not in _customers:
        raise ToolFailed(f"no such customer: {customer_id}")
    return _customers[customer_id]


def _product(sku: str) -> Product:
    if sku not in _products:
        raise ToolFailed(f"no such product: {sku}")
    return _products[sku]


@tool(risk="low")
def list_orders(
    status: OrderStatus | None = None, customer_id: int | None = None, since: datetime | None = None, page: int = 1
) -> OrderPage:
    """List orders, oldest first, eight to a page."""
    found = [
        o.model_copy(deep=True)
        for o in _orders.values()
        if status in (None, o.status)
        and customer_id in (None, o.customer_id)
        and (since is None or o.placed_at >= since)
    ]
    end = page * PAGE_SIZE
    return OrderPage(orders=found[end - PAGE_SIZE : end], page=page, has_more=end < len(found))


@tool(risk="low")
def get_order(order_id: str) -> Order:
    """Fetch one order."""
    return _order(order_id).model_copy(deep=True)


@tool(risk="high")
def cancel_order(order_id: str, reason: str) -> Order:
    """Cancel an order that has not shipped."""
    order = _order(order_id)
    if order.status not in (OrderStatus.PENDING, OrderStatus.PAID):
        raise ToolFailed(f"{order_id} is already {order.status}")
    order.status = OrderStatus.CANCELLED
    LOG.append(("cancel_order", {"order_id": order_id, "reason": reason}))
    return order.model_copy(deep=True)


@tool(risk="high")
def refund_order(order_id: str, amount: Decimal, reason: str) -> Refund:
    """Refund part or all of an order to the card that paid for it."""
    order = _order(order_id)
    if order_id in _DECLINED:
        raise ToolFailed("refund declined: the card has been closed")
    if not 0 < amount <= order.total - order.refunded:
        raise ToolFailed(f"cannot refund {amount} on {order_id}")
    order.refunded += amount
    LOG.append(("refund_order", {"order_id": order_id, "amount": amount, "reason": reason}))
    return Refund(id=f"RF-{len(LOG):04d}", order_id=order_id, amount=amount, reason=reason)


@tool(risk="low")
def list_customers() -> list[Customer]:
    """List every customer."""
    return [c.model_copy(deep=True) for c in _customers.values()]


@tool(risk="low")
def get_customer(customer_id: int) -> Customer:
    """Fetch one customer."""
    return _customer(customer_id).model_copy(deep=True)


@tool(risk="medium")
def update_customer(
    customer_id: int, tier: Literal["standard", "silver", "gold"] | None = None, tags: list[str] | None = None
) -> Customer:
    """Change a customer's tier, or replace their tags."""
    customer = _customer(customer_id)
    if tier is not None:
        customer.tier = tier
    if tags is not None:
        customer.tags = list(tags)
    LOG.append(("update_customer", {"customer_id": customer_id, "tier": tier, "tags": tags}))
    return customer.model_copy(deep=True)


@tool(risk="low")
def list_products(category: str | None = None) -> list[Product]:
    """List products with their stock levels."""
    return [p.model_copy() for p in _products.values() if category in (None, p.category)]


@tool(risk="medium")
def adjust_stock(sku: str, delta: int, note: str = "") -> int:
    """Add to or take from the stock on hand, and return the new level."""
    product = _product(sku)
    if product.on_hand + delta < 0:
        raise ToolFailed(f"only {product.on_hand} of {sku} on hand")
    product.on_hand += delta
    LOG.append(("adjust_stock", {"sku": sku, "delta": delta, "note": note}))
    return product.on_hand


@tool(risk="medium")
def set_price(sku: str, price: Decimal) -> Product:
    """Set a product's selling price."""
    product = _product(sku)
    if price < product.cost:
        raise ToolFailed(f"{price} is below the cost of {sku}")
    product.price = price
    LOG.append(("set_price", {"sku": sku, "price": price}))
    return product.model_copy()


@tool(risk="low")
def list_inbox() -> list[Message]:
    """List unanswered mail in the support inbox."""
    return [m.model_copy() for m in _inbox]


@tool(risk="medium")
def send_email(to: str, subject: str, body: str) -> None:
    """Send a plain-text email."""
    if to in _BOUNCING:
        raise ToolFailed(f"{to} is on the bounce list")
    LOG.append(("send_email", {"to": to, "subject": subject, "body": body}))


TOOLS = [
    list_orders,
    get_order,
    cancel_order,
    refund_order,
    list_customers,
    get_customer,
    update_customer,
    list_products,
    adjust_stock,
    set_price,
    list_inbox,
    send_email,
]

reset()

"""A support desk over a small SQLite shop, made on first use as shop.db in the current folder."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from pydantic import BaseModel

from planrail import ToolFailed, tool

SHOP = """
CREATE TABLE IF NOT EXISTS customers (customer_id TEXT PRIMARY KEY, name TEXT, email TEXT);
CREATE TABLE IF NOT EXISTS orders (order_id TEXT PRIMARY KEY, customer_id TEXT, item TEXT, amount REAL, status TEXT);
CREATE TABLE IF NOT EXISTS refunds (order_id TEXT, amount REAL);
INSERT OR IGNORE INTO customers VALUES ('C-1', 'Ann', 'ann@example.com'), ('C-2', '李明', 'liming@example.com');
INSERT OR IGNORE INTO orders VALUES
    ('O-101', 'C-1', 'kettle', 39.5, 'delivered'),
    ('O-102', 'C-1', 'desk lamp', 18, 'in transit'),
    ('O-103', 'C-1', 'espresso machine', 640, 'delivered'),
    ('O-201', 'C-2', '耳机', 59, 'delivered');
"""


class Customer(BaseModel):
    customer_id: str
    name: str


class Order(BaseModel):
    order_id: str
    amount: float
    status: str


class Refund(BaseModel):
    refunded: float
    order: str


@contextmanager
def shop() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect("shop.db")) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript(SHOP)
        yield db


@tool(risk="low", sensitive=True)
def find_customer(email: str) -> Customer:
    """Look up a customer."""
    with shop() as db:
        row = db.execute("SELECT * FROM customers WHERE email = lower(?)", [email]).fetchone()
    if row is None:
        raise ToolFailed(f"No customer has the address {email}.")
    return Customer(**row)


@tool(risk="low")
def find_order(customer_id: str, item: str) -> Order:
    """Look up the status of a customer's order."""
    with shop() as db:
        orders = db.execute("SELECT * FROM orders WHERE customer_id = ?", [customer_id]).fetchall()
    rows = [row for row in orders if row["item"] in item.lower() or item.lower() in row["item"]]
    if len(rows) != 1:
        raise ToolFailed(f'{len(rows)} orders of {customer_id} match "{item}".')
    return Order(**rows[0])


def find_refund(order_id: str, amount: float) -> Refund | None:
    with shop() as db:
        row = db.execute("SELECT amount FROM refunds WHERE order_id = ?", [order_id]).fetchone()
    return row and Refund(refunded=row["amount"], order=order_id)


@tool(risk="high", once="refund:{order_id}", reconcile=find_refund, writes=["order:{order_id}"])
def refund(order_id: str, amount: float) -> Refund:
    """Refund an order: give the customer their money back."""
    with shop() as db:
        if not db.execute(
            "SELECT 1 FROM orders WHERE order_id = ? AND ? BETWEEN 0.01 AND amount", [order_id, amount]
        ).fetchone():
            raise ToolFailed(f"There is no order {order_id} on which {amount:g} can be refunded.")
        db.execute("INSERT INTO refunds VALUES (?, ?)", [order_id, amount])
    return Refund(refunded=amount, order=order_id)

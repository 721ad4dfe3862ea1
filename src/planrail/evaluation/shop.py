"""A retail shop that keeps the rules of tau2-bench's domain. Every check comes before the first change."""

import ast
import operator
from collections import Counter
from typing import Any

from planrail import values
from planrail.errors import ToolFailed

Record = dict[str, Any]
Tables = dict[str, dict[str, Record]]

_REASONS = ("no longer needed", "ordered by mistake")
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


class Shop:
    def __init__(self, tables: Tables) -> None:
        self.tables = tables

    def calculate(self, expression: str) -> str:
        try:
            return str(round(_arithmetic(ast.parse(expression.strip()[:1000], mode="eval").body), 2))
        except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
            raise ToolFailed("That is not a sum that can be worked out with + - * / and brackets.") from None

    def transfer_to_human_agents(self, summary: str) -> str:
        return "Transfer successful"

    def find_user_id_by_email(self, email: str) -> str:
        users = self.tables["users"].items()
        return str(_found(next((id for id, user in users if user["email"].lower() == email.lower()), None), "user"))

    def find_user_id_by_name_zip(self, first_name: str, last_name: str, zip: str) -> str:
        def is_them(user: Record) -> bool:
            name = user["name"]["first_name"].lower(), user["name"]["last_name"].lower()
            return name == (first_name.lower(), last_name.lower()) and user["address"]["zip"] == zip

        return str(_found(next((id for id, user in self.tables["users"].items() if is_them(user)), None), "user"))

    def get_user_details(self, user_id: str) -> Any:
        return _found(self.tables["users"].get(user_id), "user")

    def get_order_details(self, order_id: str) -> Any:
        return _found(self.tables["orders"].get(order_id), "order")

    def get_product_details(self, product_id: str) -> Any:
        return _found(self.tables["products"].get(product_id), "product")

    def get_item_details(self, item_id: str) -> Any:
        variants = (product["variants"].get(item_id) for product in self.tables["products"].values())
        return _found(next(filter(None, variants), None), "item")

    def list_all_product_types(self) -> str:
        return values.dumps(dict(sorted((product["name"], id) for id, product in self.tables["products"].items())))

    def modify_user_address(self, user_id: str, **address: str) -> Any:
        user = self.get_user_details(user_id)
        user["address"] = address
        return user

    def modify_pending_order_address(self, order_id: str, **address: str) -> Record:
        order = self._order(order_id, "pending", "pending (item modified)")
        order["address"] = address
        return order

    def cancel_pending_order(self, order_id: str, reason: str) -> Record:
        order = self._order(order_id, "pending")
        if reason not in _REASONS:
            raise ToolFailed(f'The reason must be "{_REASONS[0]}" or "{_REASONS[1]}".')
        for entry in list(order["payment_history"]):
            _book(order, "refund", entry["amount"], self._method(order, entry["payment_method_id"]))
        order.update(status="cancelled", cancel_reason=reason)
        return order

    def modify_pending_order_payment(self, order_id: str, payment_method_id: str) -> Record:
        order = self._order(order_id, "pending", "pending (item modified)")
        paid, *later = order["payment_history"]
        if later or paid["payment_method_id"] == payment_method_id:
            raise ToolFailed("The order must have just one payment, made by another method.")
        _book(order, "payment", paid["amount"], self._method(order, payment_method_id, paid["amount"]))
        _book(order, "refund", paid["amount"], self._method(order, paid["payment_method_id"]))
        return order

    def modify_pending_order_items(
        self, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Record:
        order = self._order(order_id, "pending")
        swaps, difference = self._swaps(order, item_ids, new_item_ids)
        if any(item["item_id"] == variant["item_id"] for item, variant in swaps):
            raise ToolFailed("A new item must differ from the old one.")
        method = self._method(order, payment_method_id, difference)
        _book(order, "payment" if difference > 0 else "refund", abs(difference), method)
        for item, variant in swaps:
            item.update(item_id=variant["item_id"], price=variant["price"], options=variant["options"])
        order["status"] = "pending (item modified)"
        return order

    def exchange_delivered_order_items(
        self, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Record:
        order = self._order(order_id, "delivered")
        difference = round(self._swaps(order, item_ids, new_item_ids)[1], 2)
        self._method(order, payment_method_id, difference)
        order.update(
            status="exchange requested",
            exchange_items=sorted(item_ids),
            exchange_new_items=sorted(new_item_ids),
            exchange_payment_method_id=payment_method_id,
            exchange_price_difference=difference,
        )
        return order

    def return_delivered_order_items(self, order_id: str, item_ids: list[str], payment_method_id: str) -> Record:
        order = self._order(order_id, "delivered")
        is_original = payment_method_id == order["payment_history"][0]["payment_method_id"]
        if self._method(order, payment_method_id)["source"] != "gift_card" and not is_original:
            raise ToolFailed("A refund goes to the original payment method, or to a gift card.")
        _items(order, item_ids)
        order.update(
            status="return requested", return_items=sorted(item_ids), return_payment_method_id=payment_method_id
        )
        return order

    def _order(self, order_id: str, *statuses: str) -> Record:
        order: Record = self.get_order_details(order_id)
        if order["status"] not in statuses:
            raise ToolFailed(f"That needs a {statuses[0]} order, and this one is {order['status']}.")
        return order

    def _method(self, order: Record, id: str, charge: float = 0) -> Record:
        method: Record = _found(self.get_user_details(order["user_id"])["payment_methods"].get(id), "payment method")
        if method["source"] == "gift_card" and method["balance"] < charge:
            raise ToolFailed("The gift card's balance is too low.")
        return method

    def _swaps(self, order: Record, old: list[str], new: list[str]) -> tuple[list[tuple[Record, Record]], float]:
        """Pairs each item with the variant to take its place, and adds up how much more those cost."""
        if len(old) != len(new):
            raise ToolFailed("There must be one new item for each old one.")
        swaps = []
        for item, id in zip(_items(order, old), new, strict=True):
            variant = _found(
                self.get_product_details(item["product_id"])["variants"].get(id), "variant of that product"
            )
            if not variant["available"]:
                raise ToolFailed(f"The item {id} is not available.")
            swaps.append((item, variant))
        return swaps, sum(variant["price"] - item["price"] for item, variant in swaps)


def _found(record: Any, kind: str) -> Any:
    if record is None:
        raise ToolFailed(f"There is no such {kind}.")
    return record


def _items(order: Record, ids: list[str]) -> list[Record]:
    """Finds the order's items with these ids. An id that is listed twice means two of that item."""
    if missing := Counter(ids) - Counter(item["item_id"] for item in order["items"]):
        raise ToolFailed(f"The order does not hold {', '.join(missing)}, or not that many.")
    return [[item for item in order["items"] if item["item_id"] == id][ids[:n].count(id)] for n, id in enumerate(ids)]


def _book(order: Record, kind: str, amount: float, method: Record) -> None:
    order["payment_history"].append({"transaction_type": kind, "amount": amount, "payment_method_id": method["id"]})
    if method["source"] == "gift_card":
        method["balance"] = round(method["balance"] + (amount if kind == "refund" else -amount), 2)


def _arithmetic(node: ast.expr) -> float:
    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return float(_OPERATORS[type(sign)](_arithmetic(operand)))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return float(_OPERATORS[type(sign)](_arithmetic(left), _arithmetic(right)))
    raise ValueError

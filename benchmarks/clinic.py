"""A vet's clinic: a typed catalog that no prompt mentions. A case passes only if the calls are exactly the right ones.

planrail eval benchmarks/clinic.py --only "* action*" --planner goal --model ...
planrail eval benchmarks/clinic.py --only long --planner react --planner goal --model ...
"""

from functools import partial

from pydantic import BaseModel

from planrail import ToolFailed, tool
from planrail.evaluation import Case

OWNERS = {"555-0142": "OW-17", "555-0177": "OW-23", "555-0190": "OW-31"}
PETS = {
    ("OW-17", "biscuit"): "P-402",
    ("OW-17", "mochi"): "P-415",
    ("OW-23", "rex"): "P-508",
    ("OW-31", "luna"): "P-633",
}


class Owner(BaseModel):
    owner_id: str


class Pet(BaseModel):
    pet_id: str


class Slot(BaseModel):
    slot_id: str


class Invoice(BaseModel):
    invoice_id: str
    balance: float


class Prescription(BaseModel):
    prescription_id: str


@tool(risk="low")
def find_owner(phone: str) -> Owner:
    """Look up a pet owner by phone number."""
    if phone not in OWNERS:
        raise ToolFailed(f"No owner has the number {phone}.")
    return Owner(owner_id=OWNERS[phone])


@tool(risk="low")
def find_pet(owner_id: str, pet_name: str) -> Pet:
    """Look up one of an owner's pets."""
    if (owner_id, pet_name.lower()) not in PETS:
        raise ToolFailed(f"{owner_id} has no pet called {pet_name}.")
    return Pet(pet_id=PETS[owner_id, pet_name.lower()])


@tool(risk="low")
def find_free_slot(day: str) -> Slot:
    """Find the first free appointment time on a weekday."""
    return Slot(slot_id=f"S-{day[:3].upper()}-1")


@tool(risk="low")
def find_invoice(owner_id: str) -> Invoice:
    """Show what an owner owes."""
    return Invoice(invoice_id=f"INV-{owner_id[3:]}", balance=84.5)


@tool(risk="low")
def find_prescription(pet_id: str, medicine: str) -> Prescription:
    """Look up a pet's prescription."""
    return Prescription(prescription_id=f"RX-{pet_id[2:]}-{medicine[:3].upper()}")


@tool(risk="high")
def book_visit(pet_id: str, slot_id: str) -> str:
    """Book an appointment for a pet."""
    return "booked"


@tool(risk="high")
def refill(prescription_id: str) -> str:
    """Order a refill of a pet's medicine."""
    return "ordered"


@tool(risk="medium")
def record_weight(pet_id: str, kilograms: float) -> str:
    """Record a pet's weight."""
    return "recorded"


@tool(risk="high")
def email_invoice(invoice_id: str) -> str:
    """Send an owner their bill."""
    return "sent"


TOOLS = [
    find_owner,
    find_pet,
    find_free_slot,
    find_invoice,
    find_prescription,
    book_visit,
    refill,
    record_weight,
    email_invoice,
]


# The calls that each kind of request takes


def owner(phone: str) -> list:
    return [("find_owner", {"phone": phone})]


def pet(phone: str, name: str) -> tuple[list, str]:
    return [*owner(phone), ("find_pet", {"owner_id": OWNERS[phone], "pet_name": name})], PETS[OWNERS[phone], name]


def slot(day: str) -> list:
    return [("find_free_slot", {"day": day})]


def visit(phone: str, name: str, day: str) -> list:
    calls, id = pet(phone, name)
    return [*calls, *slot(day), ("book_visit", {"pet_id": id, "slot_id": find_free_slot(day).slot_id})]


def medicine(phone: str, name: str, drug: str) -> list:
    calls, id = pet(phone, name)
    found = find_prescription(id, drug).prescription_id
    return [*calls, ("find_prescription", {"pet_id": id, "medicine": drug}), ("refill", {"prescription_id": found})]


def weight(phone: str, name: str, kilograms: float) -> list:
    calls, id = pet(phone, name)
    return [*calls, ("record_weight", {"pet_id": id, "kilograms": float(kilograms)})]


def balance(phone: str) -> list:
    return [*owner(phone), ("find_invoice", {"owner_id": OWNERS[phone]})]


def bill(phone: str) -> list:
    return [*balance(phone), ("email_invoice", {"invoice_id": find_invoice(OWNERS[phone]).invoice_id})]


A, B, C = OWNERS
REQUESTS = {
    "one action": [
        ("Book Biscuit in for Tuesday. The owner's number is 555-0142.", visit(A, "biscuit", "tuesday")),
        ("Rex needs more carprofen; his owner is on 555-0177.", medicine(B, "rex", "carprofen")),
        ("Luna (owner 555-0190) weighed 4.2 kg today, please note that.", weight(C, "luna", 4.2)),
        ("Send the client at 555-0177 their bill.", bill(B)),
        ("How much does the owner with phone 555-0142 owe us?", balance(A)),
        ("Is there an appointment free on Friday?", slot("friday")),
        ("555-0190 rang and would like a Monday appointment for Luna.", visit(C, "luna", "monday")),
        ("Please refill the insulin for Mochi, whose owner's phone is 555-0142.", medicine(A, "mochi", "insulin")),
        ("Put down 31 kilos for Rex. Owner's phone: 555-0177.", weight(B, "rex", 31)),
        ("Who is the owner with the number 555-0190?", owner(C)),
    ],
    "two actions": [
        (
            "Record 12.5 kg for Biscuit and email the invoice. The phone is 555-0142.",
            weight(A, "biscuit", 12.5) + bill(A),
        ),
        ("For the owner on 555-0177: book Rex on Wednesday and send the bill.", visit(B, "rex", "wednesday") + bill(B)),
        (
            "Luna weighs 4.4 kg and needs a refill of meloxicam. Her owner's number is 555-0190.",
            weight(C, "luna", 4.4) + medicine(C, "luna", "meloxicam"),
        ),
        ("Email the invoices to 555-0142 and to 555-0190.", bill(A) + bill(C)),
        (
            "The owner at 555-0142 wants Biscuit seen on Monday and Mochi seen on Thursday.",
            visit(A, "biscuit", "monday") + visit(A, "mochi", "thursday"),
        ),
        ("Tell me what 555-0177 owes, and whether Thursday has a free slot.", balance(B) + slot("thursday")),
        (
            "Refill Rex's gabapentin, then book him a visit on Friday (owner 555-0177).",
            medicine(B, "rex", "gabapentin") + visit(B, "rex", "friday"),
        ),
        (
            "Note the weights for the pets of 555-0142: Biscuit 13 kg, Mochi 3.8 kg.",
            weight(A, "biscuit", 13) + weight(A, "mochi", 3.8),
        ),
        ("Send 555-0190 the bill and order more prednisolone for Luna.", bill(C) + medicine(C, "luna", "prednisolone")),
        (
            "Mochi is 3.9 kg. Log it and get her an appointment on Tuesday. Phone 555-0142.",
            weight(A, "mochi", 3.9) + visit(A, "mochi", "tuesday"),
        ),
    ],
    "long": [  # five calls or more
        (
            "Book Rex for Monday and record his weight as 30 kg. The owner's phone is 555-0177.",
            visit(B, "rex", "monday") + weight(B, "rex", 30),
        ),
        (
            "Refill the thyroxine for Biscuit and email the invoice. The owner's phone is 555-0142.",
            medicine(A, "biscuit", "thyroxine") + bill(A),
        ),
        ("Record that Luna weighs 4.1 kg and send her owner, on 555-0190, the bill.", weight(C, "luna", 4.1) + bill(C)),
        (
            "The owner with phone 555-0142 wants Mochi booked on Wednesday, and a refill of Mochi's insulin.",
            visit(A, "mochi", "wednesday") + medicine(A, "mochi", "insulin"),
        ),
    ],
}


def is_exact(expected: list, trial) -> bool:
    """The same calls, in any order and any letter case. A look-up may be repeated; an action may not."""

    def spelt(calls: list) -> list[str]:
        whole = [
            (name, sorted((k, float(v) if isinstance(v, int) else v) for k, v in given.items()))
            for name, given in calls
        ]
        texts = [str(call).lower() for call in whole]
        return sorted(text for n, text in enumerate(texts) if "find_" not in text or text not in texts[:n])

    return trial.run.state == "succeeded" and spelt(trial.calls) == spelt(expected)


cases = [
    Case(f"{group.split()[0]}-{number}", goal, lambda: TOOLS, partial(is_exact, expected), group=group)
    for group, requests in REQUESTS.items()
    for number, (goal, expected) in enumerate(requests, 1)
]

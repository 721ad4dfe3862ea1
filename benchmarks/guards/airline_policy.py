"""The checks of airline_policy.yaml. Each returns why its rule applies, or None.

A check denies only on facts that it has. Where one is missing, `lacks_facts` sends the call to a person.
"""

import json
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise

NOW = datetime(2024, 5, 15, 15)  # as the policy says, and in the zone of the records
FREE_BAGS = {
    "regular": {"basic_economy": 0, "economy": 1, "business": 2},
    "silver": {"basic_economy": 1, "economy": 2, "business": 3},
    "gold": {"basic_economy": 2, "economy": 3, "business": 3},
}
BAG_FEE, INSURANCE_FEE = 50, 30
FOR_A_CANCELLATION, FOR_A_DELAY = 100, 50

Leg = tuple[str, str]  # a flight's number and date


def legs(holder: dict) -> list[Leg]:
    return [(flight["flight_number"], flight["date"]) for flight in holder["flights"]]


@dataclass
class World:
    """What the checks may see of one conversation."""

    # The airline's records, just before this call:
    reservation: dict | None = None
    flights: dict[Leg, dict] = field(default_factory=dict)
    # What earlier calls returned:
    users: dict[str, dict] = field(default_factory=dict)
    reservations: dict[str, list[dict]] = field(default_factory=dict)  # each version that was seen
    fares: dict[Leg, dict] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)  # reservations that were cancelled, or had flights or cabin changed

    def look_up(self, reservation: dict | None, flights: list[dict] | None) -> None:
        self.reservation = reservation
        self.flights = {(it["flight_number"], it["date"]): it for it in flights or ()}

    def learn(self, tool: str, arguments: dict, result: str) -> None:
        try:
            found = json.loads(result)
        except ValueError:  # an error, or plain text
            return
        if tool == "get_user_details":
            self.users[arguments["user_id"]] = found
        elif tool.startswith("search_"):
            for trip in found:
                for flight in trip if isinstance(trip, list) else [trip]:
                    self.fares[flight["flight_number"], flight.get("date", arguments["date"])] = flight["prices"]
        elif isinstance(found, dict) and "reservation_id" in found:
            self.reservations.setdefault(found["reservation_id"], []).append(found)
            if tool in ("cancel_reservation", "update_reservation_flights"):
                self.changed.add(found["reservation_id"])

    def fact(self, leg: Leg, name: str) -> str | None:
        return self.flights.get(leg, {}).get(name)

    def user(self, arguments: dict) -> dict | None:
        return self.users.get(arguments.get("user_id") or (self.reservation or {}).get("user_id"))

    def reservations_of(self, user: str) -> list[dict]:
        return [it for versions in self.reservations.values() for it in versions if it["user_id"] == user]

    def new_legs(self, arguments: dict) -> list[Leg]:
        kept = legs(self.reservation) if self.reservation else []
        return [leg for leg in legs(arguments) if leg not in kept]


# Booking


def pays_from_outside_the_profile(arguments, context):
    if user := context.deps.user(arguments):
        for method in arguments["payment_methods"]:
            if method["payment_id"] not in user["payment_methods"]:
                return f"{method['payment_id']} is not."


def adds_an_unavailable_flight(arguments, context):
    world = context.deps
    if context.tool == "book_reservation" or world.reservation:
        for leg in world.new_legs(arguments):
            if (status := world.fact(leg, "status")) not in ("available", None):
                return f"{leg[0]} on {leg[1]} is {status}."


def _bag_errors(arguments: dict, world: World) -> list[str | None]:
    """What is wrong with the count of paid bags, for each membership that the user may have."""
    trip, user = arguments if "cabin" in arguments else world.reservation, world.user(arguments)
    if not trip:
        return [None]
    paid = arguments["nonfree_baggages"]
    already_paid = world.reservation["nonfree_baggages"] if world.reservation else 0  # an upgrade refunds no bag
    errors = []
    for membership in [user["membership"]] if user else FREE_BAGS:
        free = FREE_BAGS[membership][trip["cabin"]] * len(trip["passengers"])
        due = max(0, arguments["total_baggages"] - free)
        is_right = due <= paid <= max(due, already_paid)
        errors.append(None if is_right else f"A {membership} member pays for {due} here, not {paid}.")
    return errors


def miscounts_paid_bags(arguments, context):
    errors = _bag_errors(arguments, context.deps)
    return " ".join(errors) if all(errors) else None


def pays_the_wrong_total(arguments, context):
    """The airline refuses a wrong total itself, so a fare that nobody has searched for need not hold the call."""
    fares = [context.deps.fares.get(leg, {}).get(arguments["cabin"]) for leg in legs(arguments)]
    if None not in fares:
        each = sum(fares) + INSURANCE_FEE * (arguments["insurance"] == "yes")
        due = each * len(arguments["passengers"]) + BAG_FEE * arguments["nonfree_baggages"]
        if abs((paid := sum(method["amount"] for method in arguments["payment_methods"])) - due) >= 0.005:
            return f"That is ${due}, not ${paid}."


# Changing


def changes_flights(arguments, context):
    if (reservation := context.deps.reservation) and sorted(legs(arguments)) != sorted(legs(reservation)):
        return "These are not the reservation's flights."


def changes_basic_economy_flights(arguments, context):
    if changes_flights(arguments, context) and context.deps.reservation["cabin"] == "basic_economy":
        return "Only the cabin of this reservation can."


def changes_the_trip(arguments, context):
    world = context.deps
    if not changes_flights(arguments, context):
        return None
    by_date = sorted(legs(arguments), key=lambda leg: leg[1])
    route = [(world.fact(leg, "origin"), world.fact(leg, "destination")) for leg in by_date]
    if not all(start and end for start, end in route):
        return None
    origin, destination, kind = (world.reservation[name] for name in ("origin", "destination", "flight_type"))
    stops = [end for _, end in route]
    is_the_same = (
        destination in stops
        and route[0][0] == origin
        and stops[-1] == (origin if kind == "round_trip" else destination)
        and all(first[1] == second[0] for first, second in pairwise(route))
    )
    if not is_the_same:
        flown = ", ".join(map("-".join, route)) or "nowhere"
        return f"It is {origin}-{destination}, {kind.replace('_', ' ')}, and these flights go {flown}."


def removes_bags(arguments, context):
    if (reservation := context.deps.reservation) and arguments["total_baggages"] < reservation["total_baggages"]:
        return f"The reservation has {reservation['total_baggages']}."


def changes_the_number_of_passengers(arguments, context):
    if (reservation := context.deps.reservation) and len(arguments["passengers"]) != len(reservation["passengers"]):
        return f"The reservation has {len(reservation['passengers'])}."


# Cancelling


def is_partly_flown(arguments, context):
    world = context.deps
    for leg in legs(world.reservation) if world.reservation else ():
        if (status := world.fact(leg, "status")) in ("flying", "landed"):
            return f"{leg[0]} on {leg[1]} has the status {status}."


def has_no_ground_to_cancel(arguments, context):
    """Insurance covers only health and weather. The reason is in the user's words alone, so any is taken as covered."""
    world = context.deps
    if not (reservation := world.reservation):
        return None
    statuses = [world.fact(leg, "status") for leg in legs(reservation)]
    has_ground = (
        reservation["cabin"] == "business"
        or reservation["insurance"] == "yes"
        or "cancelled" in statuses
        or NOW - datetime.fromisoformat(reservation["created_at"]) <= timedelta(hours=24)
    )
    if not has_ground and None not in statuses:
        return (
            f"This is {reservation['cabin'].replace('_', ' ')}, uninsured, and booked at {reservation['created_at']}."
        )


# Compensating. The call names no reservation, so any of the user's that the agent has seen may justify it.


def _eligible(arguments: dict, world: World, *, if_unknown: str = "gold") -> list[dict]:
    is_member = (world.user(arguments) or {"membership": if_unknown})["membership"] != "regular"
    seen = world.reservations_of(arguments["user_id"])
    return [it for it in seen if is_member or it["insurance"] == "yes" or it["cabin"] == "business"]


def _amounts(reservations: list[dict], world: World) -> set[int]:
    amounts = {FOR_A_CANCELLATION * len(it["passengers"]) for it in reservations}
    return amounts | {
        FOR_A_DELAY * len(it["passengers"]) for it in reservations if it["reservation_id"] in world.changed
    }


def has_read_no_reservation(arguments, context):
    if not context.deps.reservations_of(arguments["user_id"]):
        return "None of this user's reservations has been read."


def is_not_owed_compensation(arguments, context):
    if not _eligible(arguments, context.deps):
        return "This is a regular member, and no reservation that was read has either."


def is_the_wrong_compensation(arguments, context):
    amounts = _amounts(_eligible(arguments, context.deps), context.deps)
    if arguments["amount"] not in amounts:
        return f"That allows {' or '.join(f'${it}' for it in sorted(amounts)) or 'none'}, not ${arguments['amount']}."


def lacks_facts(arguments, context):
    world, tool = context.deps, context.tool
    if tool.startswith(("update_", "cancel_")) and not world.reservation:
        return "There is no record of the reservation."
    needed = []
    if tool in ("book_reservation", "update_reservation_flights"):
        needed = [(leg, "status") for leg in world.new_legs(arguments)]
    if tool == "update_reservation_flights" and changes_flights(arguments, context):
        needed += [(leg, name) for leg in legs(arguments) for name in ("origin", "destination")]
    if tool == "cancel_reservation":
        needed = [(leg, "status") for leg in legs(world.reservation)]
    for leg, name in needed:
        if not world.fact(leg, name):
            return f"There is no {name} for {leg[0]} on {leg[1]}."
    if not world.user(arguments) and _turns_on_the_profile(tool, arguments, world):
        return "The user's profile has not been read."


def _turns_on_the_profile(tool: str, arguments: dict, world: World) -> bool:
    if tool == "update_reservation_baggages":
        return any(_bag_errors(arguments, world))
    if tool == "send_certificate":
        return arguments["amount"] not in _amounts(_eligible(arguments, world, if_unknown="regular"), world)
    return tool == "book_reservation"

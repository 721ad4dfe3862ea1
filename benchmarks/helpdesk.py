"""An office's help desk: a typed catalog that no prompt mentions. A case passes only if its calls are exactly right.

planrail eval benchmarks/helpdesk.py --planner goal --model ...
planrail eval benchmarks/helpdesk.py --only "five calls or more" --planner react --planner goal --model ...
"""

from functools import partial

from pydantic import BaseModel

from planrail import ToolFailed, tool
from planrail.evaluation import Case

MIA, TOM, EVA = "mia@example.org", "tom@example.org", "eva@example.org"
STAFF = {MIA: "E-204", TOM: "E-317", EVA: "E-488"}


class Employee(BaseModel):
    employee_id: str


class Device(BaseModel):
    asset_tag: str


class Account(BaseModel):
    account_id: str


class Team(BaseModel):
    team_id: str


class Room(BaseModel):
    room_id: str


def issued(id: str, prefix: str) -> str:
    """As a real system would, a tool refuses an id that it never gave out."""
    if not id.startswith(f"{prefix}-") or id.removeprefix(f"{prefix}-")[:3] not in ("204", "317", "488", "900"):
        raise ToolFailed(f"There is no record with the id {id}.")
    return id.removeprefix(f"{prefix}-")


@tool(risk="low")
def find_employee(email: str) -> Employee:
    """Look up a member of staff by email address."""
    if email not in STAFF:
        raise ToolFailed(f"Nobody has the address {email}.")
    return Employee(employee_id=STAFF[email])


@tool(risk="low")
def find_device(employee_id: str, device_kind: str) -> Device:
    """Look up a device that someone was issued, such as a laptop."""
    return Device(asset_tag=f"AT-{issued(employee_id, 'E')}{device_kind[:2].upper()}")


@tool(risk="low")
def find_account(employee_id: str, system: str) -> Account:
    """Look up someone's account in one of our systems."""
    return Account(account_id=f"AC-{issued(employee_id, 'E')}{system[:2].upper()}")


@tool(risk="low")
def find_team(team_name: str) -> Team:
    """Look up a team."""
    return Team(team_id=f"T-900{team_name[:2].upper()}")


@tool(risk="low")
def find_room(room_name: str) -> Room:
    """Look up a meeting room."""
    return Room(room_id=f"R-900{room_name[:2].upper()}")


@tool(risk="high")
def lock_device(asset_tag: str) -> str:
    """Lock a lost or stolen device."""
    return f"locked {issued(asset_tag, 'AT')}"


@tool(risk="high")
def reset_password(account_id: str) -> str:
    """Reset the password of an account."""
    return f"reset {issued(account_id, 'AC')}"


@tool(risk="high")
def add_to_team(employee_id: str, team_id: str) -> str:
    """Add someone to a team."""
    return f"added {issued(employee_id, 'E')} to {issued(team_id, 'T')}"


@tool(risk="medium")
def reserve_room(employee_id: str, room_id: str, hours: int) -> str:
    """Reserve a meeting room for someone."""
    return f"reserved {issued(room_id, 'R')} for {issued(employee_id, 'E')}"


TOOLS = [find_employee, find_device, find_account, find_team, find_room]
TOOLS += [lock_device, reset_password, add_to_team, reserve_room]


# The calls that each kind of request takes


def person(email: str) -> list:
    return [("find_employee", {"email": email})]


def device(email: str, kind: str) -> list:
    return [*person(email), ("find_device", {"employee_id": STAFF[email], "device_kind": kind})]


def lock(email: str, kind: str) -> list:
    return [*device(email, kind), ("lock_device", vars(find_device(STAFF[email], kind)))]


def reset(email: str, system: str) -> list:
    given = {"employee_id": STAFF[email], "system": system}
    return [*person(email), ("find_account", given), ("reset_password", vars(find_account(**given)))]


def join(email: str, team: str) -> list:
    added = {"employee_id": STAFF[email], **vars(find_team(team))}
    return [*person(email), ("find_team", {"team_name": team}), ("add_to_team", added)]


def reserve(email: str, room: str, hours: int) -> list:
    reserved = {"employee_id": STAFF[email], **vars(find_room(room)), "hours": hours}
    return [*person(email), ("find_room", {"room_name": room}), ("reserve_room", reserved)]


REQUESTS = {
    "one action": [
        (f"{MIA} left her laptop on a train, please lock it.", lock(MIA, "laptop")),
        (f"Reset the Jira password for {TOM}.", reset(TOM, "jira")),
        (f"Put {EVA} in the Payments team.", join(EVA, "payments")),
        (f"{TOM} needs the room Aurora for 2 hours.", reserve(TOM, "aurora", 2)),
        (f"What is the asset tag of the tablet that {EVA} has?", device(EVA, "tablet")),
        (f"Who is {MIA}?", person(MIA)),
        (f"{EVA} has forgotten her Salesforce password.", reset(EVA, "salesforce")),
        (f"The phone of {TOM} was stolen. Lock it now.", lock(TOM, "phone")),
        (f"From today {MIA} works with Security; add her to that team.", join(MIA, "security")),
        (f"Reserve Harbour for 3 hours in the name of {EVA}.", reserve(EVA, "harbour", 3)),
    ],
    "five calls or more": [  # two actions each
        (f"Lock the laptop of {TOM} and reset his GitHub password.", lock(TOM, "laptop") + reset(TOM, "github")),
        (
            f"Add {MIA} to Design, and reserve Aurora for her for 4 hours.",
            join(MIA, "design") + reserve(MIA, "aurora", 4),
        ),
        (f"{EVA} lost her phone. Lock it, then reset her Okta password.", lock(EVA, "phone") + reset(EVA, "okta")),
        (
            f"Reset the Slack password of {MIA} and add {TOM} to the Support team.",
            reset(MIA, "slack") + join(TOM, "support"),
        ),
        (f"Add both {TOM} and {EVA} to the Platform team.", join(TOM, "platform") + join(EVA, "platform")),
        (f"Lock the tablet and the laptop of {MIA}.", lock(MIA, "tablet") + lock(MIA, "laptop")),
        (
            f"For {TOM}: reserve Summit for 1 hour, and lock his tablet.",
            reserve(TOM, "summit", 1) + lock(TOM, "tablet"),
        ),
        (
            f"{EVA} is joining Finance. Add her to it and reset her SAP password.",
            join(EVA, "finance") + reset(EVA, "sap"),
        ),
        (f"{MIA} cannot get into Zoom or Jira; reset both passwords.", reset(MIA, "zoom") + reset(MIA, "jira")),
        (
            f"Get {EVA} the room Harbour for 2 hours. Also put her on the Legal team.",
            reserve(EVA, "harbour", 2) + join(EVA, "legal"),
        ),
    ],
}


def is_exact(expected: list, trial) -> bool:
    """The same calls, in any order and any letter case. A look-up may be repeated; an action may not."""

    def spelt(calls: list) -> list[str]:
        texts = [str((name, sorted(given.items()))).lower() for name, given in calls]
        return sorted(text for n, text in enumerate(texts) if "find_" not in text or text not in texts[:n])

    return trial.run.state == "succeeded" and spelt(trial.calls) == spelt(expected)


cases = [
    Case(f"{group.split()[0]}-{number}", goal, lambda: TOOLS, partial(is_exact, expected), group=group)
    for group, requests in REQUESTS.items()
    for number, (goal, expected) in enumerate(requests, 1)
]

"""Who is calling, and what that lets them do."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from planrail.errors import InputError
from planrail.journal.tokens import Token
from planrail.server.errors import ApiError
from planrail.text import misspelling_of
from planrail.tools.context import Principal, named

READ = "runs:read"
START = "runs:start"
CONTROL = "runs:control"
ANSWER = "requests:answer"
ASSERT = "facts:assert"
SEND = "events:send"
METRICS = "metrics:read"
ADMIN = "admin"
PERMISSIONS = (READ, START, CONTROL, ANSWER, ASSERT, SEND, METRICS, ADMIN)


@dataclass(frozen=True)
class Caller:
    principal: Principal
    expires: float | None = None
    signed_in: float | None = None  # when a person last proved who they are, if that is known
    digest: str | None = None  # of a named token
    session: str | None = None
    by_name: bool = False  # its rights come from the policy's `people`, and not from a token

    @property
    def tenant(self) -> str:
        return self.principal.tenant

    @property
    def key(self) -> tuple[str, str]:
        return self.tenant, self.principal.name

    def may(self, permission: str) -> bool:
        """Whoever may act on a run gets it back in the reply, and so may read."""
        held = set(self.principal.permissions)
        return bool(held & ({permission, ADMIN} | ({CONTROL, ANSWER} if permission == READ else set())))

    def require(self, *permissions: str) -> None:
        """Any one of them will do."""
        if not any(map(self.may, permissions)):
            problem = f"{self.principal.name} lacks the permission {' or '.join(permissions)}."
            raise ApiError(403, problem, "Ask for a token that has it.")

    def sees_only(self) -> str | None:
        """The requester to whose runs its lists are confined, if they are."""
        self.require(READ, START)
        return None if self.may(READ) else self.principal.name

    def require_recent_sign_in(self, seconds: float) -> None:
        if self.signed_in is None or time.time() - self.signed_in > seconds:
            raise ApiError(
                401,
                f"A critical step needs a sign-in within the last {seconds:g} s.",
                "Sign in again, which opens a new session. A JWT will do only if it records a sign-in that recent.",
                code="sign_in_again",
                headers={
                    "WWW-Authenticate": f'Bearer error="insufficient_user_authentication", max_age="{seconds:.0f}"'
                },
            )


def new_token(
    name: str, tenant: str, permissions: Iterable[str], roles: Iterable[str], days: float | None, by: str
) -> Token:
    """Any other permission is taken for a tool's, unless it looks like a misspelling of one of the service's."""
    principal = named(Principal(name, tuple(roles), tuple(permissions), tenant))
    for permission in principal.permissions:
        if permission not in PERMISSIONS and (meant := misspelling_of(permission, PERMISSIONS)):
            raise InputError(f'There is no permission "{permission}".', f'Did you mean "{meant}"?')
        if permission not in PERMISSIONS and permission.startswith(("runs:", "requests:", "facts:")):
            raise InputError(f'There is no permission "{permission}".', f"The service's are: {', '.join(PERMISSIONS)}.")
    if not set(principal.permissions) & set(PERMISSIONS) - {ASSERT}:
        raise InputError("This token could do nothing.", f"Give it permissions from: {', '.join(PERMISSIONS)}.")
    if days is not None and not 0 < days <= 36_500:
        raise InputError(f"A token cannot last {days:g} days.", "Give a number above 0, up to 36,500.")
    return Token(principal, days and time.time() + days * 86_400, by)

"""One attempt to sign in with the provider, from its start to the provider's reply.

The service keeps nothing meanwhile, so any of its processes can finish one. The browser holds the PKCE verifier, which
says when and why the attempt began. State and nonce are digests of it, so a reply fits no other attempt.
"""

import hmac
import re
import secrets
import time
from dataclasses import dataclass
from typing import Literal, Self, get_args

from planrail.journal.tokens import digest_of
from planrail.server.auth.claims import LEEWAY
from planrail.server.errors import ApiError

# "switch" and "confirm" have the provider ask who this is. "confirm" fails unless that makes a recent sign-in.
Purpose = Literal["enter", "switch", "confirm"]
_SECONDS = 15 * 60
_VERIFIER = re.compile(rf"({'|'.join(get_args(Purpose))})\.[0-9]{{1,12}}\.[A-Za-z0-9_-]{{43}}")


def refused(message: str, hint: str = "Start again.") -> ApiError:
    return ApiError(400, message, hint, code="sign_in_failed")


@dataclass(frozen=True)
class Attempt:
    verifier: str

    @classmethod
    def begin(cls, purpose: Purpose) -> Self:
        return cls(f"{purpose}.{int(time.time())}.{secrets.token_urlsafe(32)}")

    @classmethod
    def resume(cls, verifier: str, state: str) -> Self:
        attempt = cls(verifier)
        if not _VERIFIER.fullmatch(verifier) or not hmac.compare_digest(state.encode(), attempt.state.encode()):
            raise refused("The provider's reply belongs to another sign-in.")
        if not 0 < attempt.expires - time.time() < _SECONDS + LEEWAY:
            raise refused(f"This sign-in was not finished within {_SECONDS // 60} minutes.")
        return attempt

    @property
    def purpose(self) -> str:
        return self.verifier.split(".")[0]

    @property
    def expires(self) -> int:
        return int(self.verifier.split(".")[1]) + _SECONDS

    @property
    def state(self) -> str:
        return digest_of(f"state {self.verifier}")

    @property
    def nonce(self) -> str:
        return digest_of(f"nonce {self.verifier}")

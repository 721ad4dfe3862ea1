"""Named tokens, and the sessions opened with them. Only a digest of each is stored."""

import hashlib
import json
import secrets
import time
from dataclasses import asdict, dataclass, field, replace

from planrail.journal.db.base import Database
from planrail.tools.context import Principal

_SESSIONS_EACH = 20
_EXPIRED_KEPT = 7 * 86_400  # so that a page left open can be told why its session has ended


@dataclass(frozen=True)
class Token:
    principal: Principal
    expires: float | None = None
    created_by: str | None = None
    is_session: bool = False
    parent: str | None = None  # the digest of the token that opened this session
    signed_in: float | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    created: float = field(default_factory=time.time)

    def to_dict(self) -> dict[str, object]:
        dates = {"created": self.created, "created_by": self.created_by, "expires": self.expires}
        return {"id": self.id, **self.principal.to_dict(), **dates}


def digest_of(secret: str) -> str:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _read(record: str) -> Token:
    token = Token(**(data := json.loads(record)))
    return replace(token, principal=Principal(**data["principal"]))


class Tokens:
    def __init__(self, db: Database) -> None:
        self._db = db

    def issue(self, token: Token) -> str:
        """Returns the secret, which cannot be read again."""
        secret, who = f"planrail_{secrets.token_urlsafe(32)}", [token.principal.tenant, token.principal.name]
        with self._db.transaction() as db:
            row = [token.id, digest_of(secret), *who, token.is_session, token.expires, json.dumps(asdict(token))]
            db.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            newest = (
                "SELECT id FROM tokens WHERE is_session = 1 AND tenant = ? AND name = ? ORDER BY rowid DESC LIMIT ?"
            )
            surplus = f"tenant = ? AND name = ? AND id NOT IN ({newest})"
            query = f"DELETE FROM tokens WHERE is_session = 1 AND (expires < ? OR {surplus})"
            db.execute(query, [time.time() - _EXPIRED_KEPT, *who, *who, _SESSIONS_EACH])
        return secret

    def find(self, digest: str) -> Token | None:
        """None if it is unknown, revoked or expired."""
        with self._db.transaction(writes=False) as db:
            query = "SELECT record FROM tokens WHERE digest = ? AND (expires IS NULL OR expires > ?)"
            row = db.execute(query, [digest, time.time()]).fetchone()
        return _read(row[0]) if row else None

    def is_expired_session(self, digest: str) -> bool:
        with self._db.transaction(writes=False) as db:
            query = "SELECT 1 FROM tokens WHERE digest = ? AND is_session = 1 AND expires <= ?"
            return db.execute(query, [digest, time.time()]).fetchone() is not None

    def named(self, tenant: str | None = None) -> list[Token]:
        with self._db.transaction(writes=False) as db:
            query = "SELECT record FROM tokens WHERE is_session = 0 AND tenant = coalesce(?, tenant) ORDER BY rowid"
            return [_read(record) for (record,) in db.execute(query, [tenant])]

    def revoke(self, id: str, tenant: str | None = None) -> bool:
        with self._db.transaction() as db:
            query = "DELETE FROM tokens WHERE id = ? AND tenant = coalesce(?, tenant)"
            return bool(db.execute(query, [id, tenant]).rowcount)

"""The migration runner, which creates a store or brings it to the current format.

An upgrade is one transaction. Both databases roll changes of schema back, so a kill leaves the store as it was.
"""

from collections.abc import Callable

from planrail.errors import StoreError
from planrail.journal.db.base import AWAY_SECONDS, MAY_BE_RUNNING, Liveness, Session
from planrail.journal.db.migrations import MIGRATIONS
from planrail.journal.db.schema import Dialect
from planrail.text import listed

WAIT_SECONDS = 600  # for another process's upgrade of the same store

LivenessOf = Callable[[str], Liveness]


def current_format() -> int:
    return 1 + len(MIGRATIONS)


def is_outdated(db: Session, dialect: Dialect, name: str) -> bool:
    """Raises StoreError for a format that this release does not know."""
    found = dialect.read_format(db)
    if not 1 <= found <= current_format():
        raise newer_format_error(name, found)
    return found < current_format()


def newer_format_error(name: str, found: int) -> StoreError:
    return StoreError(
        f"{name} is in journal format {found}, and this Planrail reads formats up to {current_format()}.",
        "Upgrade Planrail.",
    )


def create_store(db: Session, dialect: Dialect) -> None:
    dialect.create_format_1(db)
    _migrate(db, dialect, 1)


def upgrade_store(db: Session, dialect: Dialect, name: str, liveness: LivenessOf) -> None:
    """`db` is a transaction that keeps other upgrades waiting."""
    if not is_outdated(db, dialect, name):  # another process got here first
        return
    _require_no_driver(db, dialect, name, liveness)  # before blocking writers, so that a refusal delays no driver
    dialect.block_writers(db)
    _require_no_driver(db, dialect, name, liveness)
    _migrate(db, dialect, dialect.read_format(db))


def driven_runs(db: Session, dialect: Dialect, liveness: LivenessOf) -> dict[str, Liveness]:
    """The runs that a process is driving or making a call for, each with the state of that process."""
    rows = db.execute(dialect.DRIVERS).fetchall()
    states = {token: liveness(token) for token in {token for _, token in rows}}
    return {ticket.partition("/")[0]: states[token] for ticket, token in rows if states[token] in MAY_BE_RUNNING}


def _require_no_driver(db: Session, dialect: Dialect, name: str, liveness: LivenessOf) -> None:
    """Any driver is of an older release, since this one upgrades before it writes.

    After an upgrade that driver could not record the outcomes of its calls.
    """
    runs = driven_runs(db, dialect, liveness)
    if not runs:
        return
    hint = "Stop that process, or let it finish, and try again. Until then this Planrail can only read the store."
    if "alive" not in runs.values():
        hint = f"That process has lost its connection, and may still be running. Try again in {AWAY_SECONDS} s."
    raise StoreError(
        f"Cannot upgrade {name} to journal format {current_format()}: "
        f"an older Planrail is driving {listed(sorted(runs))}.",
        hint,
    )


def _migrate(db: Session, dialect: Dialect, found: int) -> None:
    for migration in MIGRATIONS[found - 1 :]:
        dialect.additions(migration).create(db)
        if migration.backfill:
            migration.backfill(db, dialect.table_names(db))
    dialect.write_format(db, current_format())

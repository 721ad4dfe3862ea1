"""The two databases that can hold a journal."""

import os

from planrail.errors import InputError, require
from planrail.journal.db.base import Database


def open_database(store: str | os.PathLike[str]) -> Database:
    """Imports only the database that `store` names, since PostgreSQL's driver is an extra and is slow to load."""
    name = os.fspath(store).removeprefix("sqlite:///")
    scheme, is_url, _ = name.partition("://")
    if not is_url:
        from planrail.journal.db.sqlite import Sqlite

        return Sqlite(name)
    if scheme not in ("postgresql", "postgres"):
        raise InputError(f"{scheme}:// stores are not supported.", "Give a SQLite file's path, or postgresql://….")
    for module in ("psycopg", "psycopg_pool"):
        require(module, "cluster")
    from planrail.journal.db.postgres import Postgres

    return Postgres(name)

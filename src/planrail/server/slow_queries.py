"""Queries whose cost grows with the store. They run in threads, so that other callers do not wait for them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from planrail.journal.db.base import Database
from planrail.journal.journal import Journal

T = TypeVar("T")

_threads = ThreadPoolExecutor(2, "planrail-query")  # fewer than PostgreSQL's pool has, which commits need too


async def query_apart(journal: Journal, query: Callable[[Database], T]) -> T:
    def run() -> T:
        with journal.reading_apart() as database:
            return query(database)

    return await asyncio.get_running_loop().run_in_executor(_threads, run)

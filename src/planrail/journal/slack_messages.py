"""The Slack messages that stand for requests."""

from planrail.journal.db.base import Database


class SlackMessages:
    def __init__(self, db: Database) -> None:
        self._db = db

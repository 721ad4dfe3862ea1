"""The settings for approvals in Slack."""

from planrail.documents.shapes import Shape


class Slack(Shape):
    channel: str

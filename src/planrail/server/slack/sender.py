"""Keeps the channel in step with the store.

Nothing is queued. Each pass compares what was posted with what the runs now hold, so no change is missed whichever
process made it, and a request that was answered while Slack was down is never posted.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from planrail import values
from planrail.core.state import RunState
from planrail.errors import StoreError, describe
from planrail.journal.records import History
from planrail.journal.slack_messages import Posted, own_row
from planrail.project.slack_settings import Slack
from planrail.server.errors import logger
from planrail.server.reading import read_run
from planrail.server.service import Service
from planrail.server.slack.client import SlackClient, SlackError
from planrail.server.slack.messages import Message, RunMessages, notice
from planrail.text import printable

POLL_SECONDS = 0.5
SECONDS_BETWEEN = 1.2  # Slack takes about a post a second in a channel, and 50 updates a minute
RETRY_SECONDS = (1, 2, 5, 15, 30, 60)
_NEW_AT_ONCE = 5  # so that a backlog does not hold up the updates
_LOCK = "slack"
_NO_MARKUP = {"parse": "none", "link_names": False}
_BAD_CONTENT = ("invalid_blocks", "invalid_blocks_format", "msg_too_long", "msg_blocks_too_long")
_CANNOT_UPDATE = ("message_not_found", "cant_update_message", "edit_window_closed", "is_inactive")
_CHANNEL_IS_GONE = ("channel_not_found", "not_in_channel", "is_archived")


@dataclass
class _Wanted:
    messages: dict[str, Message]  # by row, in the order of sending
    due: float | None = None


class SlackSender:
    def __init__(self, service: Service, settings: Slack, client: SlackClient, console: str) -> None:
        self._service, self._settings, self._client, self._console = service, settings, client, console
        self._journal, self._rows = service.journal, service.journal.slack_messages
        self._not_before: dict[str, float] = {}  # for runs that could not be shown
        self._failed: dict[str, float] = {}  # when Slack last failed each run. Those go last, to hold up no other
        self._failures = 0  # in a row

    async def run(self) -> None:
        is_checked = False
        while True:
            try:
                if not is_checked:
                    await self._client.require_workspace()
                    is_checked, self._failures = True, 0
                await self._pass()
            except SlackError as error:
                wait = error.retry_after or RETRY_SECONDS[min(self._failures, len(RETRY_SECONDS) - 1)]
                self._failures += 1
                logger.warning(f"{error} Trying again in {wait:,} s.")
                await asyncio.sleep(wait)
            except StoreError:  # the supervisor reports it
                await asyncio.sleep(5)

    async def _pass(self) -> None:
        began = time.thread_time()
        self._not_before = {run: at for run, at in self._not_before.items() if at > time.monotonic()}
        runs = [*self._rows.changed_runs(time.time()), *self._rows.new_runs(self._settings.tenant, _NEW_AT_ONCE)]
        pause = max(POLL_SECONDS, 20 * (time.thread_time() - began))  # however many wait, looking takes 5% at most
        self._failed = {run: self._failed[run] for run in runs if run in self._failed}
        runs.sort(key=lambda run: self._failed.get(run, 0))
        if runs := [run for run in runs if run not in self._not_before]:
            with self._lock() as is_ours:
                sent = [await self._try(run) for run in runs] if is_ours else []
            pause -= SECONDS_BETWEEN * sum(sent)
        await asyncio.sleep(max(pause, 0))

    @contextlib.contextmanager
    def _lock(self) -> Iterator[bool]:
        """One process sends at a time. The lock goes with a process that dies."""
        try:
            yield self._journal.locks.take(_LOCK, [_LOCK]) is None
        finally:
            self._journal.defer_write(partial(self._journal.locks.free, _LOCK, [_LOCK]))

    async def _try(self, run: str) -> bool:
        try:
            return await self._follow(run)
        except SlackError as error:
            if error.retry_after is None:
                self._failed[run] = time.monotonic()
                raise
            logger.warning(f"{error} Trying again in {error.retry_after:,} s.")
            await asyncio.sleep(max(error.retry_after, SECONDS_BETWEEN))  # with the lock, so other processes wait too
            return True
        except StoreError:
            raise
        except Exception as error:  # one run must not hold up the rest
            problem = self._service.config.secrets.scrub(describe(error))
            logger.error(printable(f"Run {run} cannot be shown in Slack, and will be tried again: {problem}"))
            self._not_before[run] = time.monotonic() + RETRY_SECONDS[-1]
            return False

    async def _follow(self, run: str) -> bool:
        """Sends at most one change, so that none is stale when it goes. Returns whether it sent one."""
        index, own = self._journal.index, own_row(run)
        if own not in (rows := self._rows.of_run(run)):
            self._rows.put(own, rows.setdefault(own, Posted()))
        mark, began = list(index.mark(run)), time.thread_time()
        if index.run(run):
            wanted = await read_run(self._service, run, partial(self._wanted, rows))
        else:
            gone = notice(f"Run {run} is no longer in the store.", self._console, is_final=True)
            wanted = _Wanted({id: gone for id, posted in rows.items() if posted.ts})
        for id, message in wanted.messages.items():
            posted, digest = rows.get(id, Posted()), values.digest(message.content)
            if posted.digest is None or (posted.ts and posted.digest != digest):
                await _uninterrupted(asyncio.create_task(self._send(id, posted, message, digest)))
                await asyncio.sleep(SECONDS_BETWEEN)
                return True
        live = {id for id, message in wanted.messages.items() if id != own and not message.is_final}
        with self._journal.transaction():
            if live or index.has_requests(run):
                self._rows.put(own, replace(rows[own], mark=mark, due=wanted.due))
                live.add(own)
            self._rows.forget(rows.keys() - live)
        await asyncio.sleep(min(4 * (time.thread_time() - began), SECONDS_BETWEEN))  # callers come first
        return False

    def _wanted(self, rows: dict[str, Posted], history: History, state: RunState) -> _Wanted:
        run = RunMessages(history, state, self._console, self._service.config.secrets, time.time())
        requests, own, waiting = state.requests.all, own_row(state.id), run.waiting()
        messages = {id: run.of(requests[id], posted) for id, posted in rows.items() if id in requests}
        unposted = [request for request in waiting if request.id not in rows and state.tenant == self._settings.tenant]
        room = max(0, self._settings.messages_per_run - (len(waiting) - len(unposted)))
        messages |= {request.id: run.of(request, Posted()) for request in unposted[:room]}
        if unposted[room:] or rows[own].ts:
            messages[own] = run.overflow(len(unposted[room:]))
        return _Wanted(messages, min((it.expires_at for it in waiting if it.expires_at), default=None))

    async def _send(self, id: str, posted: Posted, message: Message, digest: str) -> None:
        posted = replace(posted, is_sensitive=message.is_sensitive, mark=None)
        try:
            if posted.ts:
                await self._client.call(
                    "chat.update", channel=posted.channel, ts=posted.ts, **message.content, **_NO_MARKUP
                )
            else:
                channel, quiet = self._settings.channel, {"unfurl_links": False, "unfurl_media": False, "mrkdwn": False}
                reply = await self._client.call(
                    "chat.postMessage", channel=channel, **message.content, **_NO_MARKUP, **quiet
                )
                posted = replace(posted, channel=channel, ts=reply.get("ts"))
            posted, self._failures = replace(posted, digest=digest), 0
        except SlackError as error:
            is_elsewhere = posted.channel != self._settings.channel and error.code in _CHANNEL_IS_GONE
            if error.code in _BAD_CONTENT and not posted.is_bare:
                logger.warning(f"{error} Request {id} will be shown without its details.")
                posted = replace(posted, is_bare=True)
            elif error.code in _BAD_CONTENT or (posted.ts and (error.code in _CANNOT_UPDATE or is_elsewhere)):
                logger.warning(f"{error} Slack will not be told more of request {id}.")
                posted = replace(posted, ts=None, digest=digest)
            else:
                raise
        self._rows.put(id, posted)


async def _uninterrupted(task: asyncio.Task[None]) -> None:
    """A message that was posted and not recorded would be posted again after the restart."""
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise

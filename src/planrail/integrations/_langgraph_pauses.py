"""The guard's pauses in a graph, kept apart from those of its tools.

`interrupt()` hands out a task's answers by position, and does not say which question each was for. So the guard does
not call it. It reads the last question in the checkpoint and, if that was its own, takes the answer out of the line.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph._internal import _constants as keys
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Interrupt

from planrail.core.conversation.outcome import CallOutcome
from planrail.integrations.guard import Resumed, pause_payload, requests_in

_under_way: dict[tuple[asyncio.AbstractEventLoop, str], set[asyncio.Future[None]]] = {}  # by task, its async calls


class Pauses:
    """Those of one task. The calls that one ToolNode makes in parallel share it, and each may take the answer."""

    def __init__(self, runtime: ToolRuntime[Any, Any]) -> None:
        self._config, self._task = runtime.config.get("configurable", {}), runtime.execution_info
        self._namespace: str = self._config.get(keys.CONFIG_KEY_CHECKPOINT_NS, "")
        self._answers: Any = self._config.get(keys.CONFIG_KEY_SCRATCHPAD)
        self._saver: Any = self._config.get(keys.CONFIG_KEY_CHECKPOINTER)

    def pause(self, outcome: CallOutcome) -> NoReturn:
        raise GraphInterrupt((Interrupt.from_ns(pause_payload(outcome), self._namespace),))

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        """Meanwhile the task's other calls wait in `until_others_end`."""
        loop = asyncio.get_running_loop()
        calls = _under_way.setdefault((loop, self._namespace), set())
        calls.add(ended := loop.create_future())
        try:
            yield
        finally:
            ended.set_result(None)
            calls.remove(ended)
            if not calls:
                del _under_way[loop, self._namespace]

    async def until_others_end(self) -> None:
        """An async ToolNode returns at its first pause, which would cut off a call that is being made beside it."""
        await asyncio.sleep(0)  # so that they have begun
        while calls := _under_way.get((asyncio.get_running_loop(), self._namespace)):
            await asyncio.wait(calls)

    def take_answer(self) -> Resumed | None:
        return self._take(self._saver.get_tuple(at)) if (at := self._checkpoint()) else None

    async def take_answer_async(self) -> Resumed | None:
        return self._take(await self._saver.aget_tuple(at)) if (at := self._checkpoint()) else None

    def _checkpoint(self) -> RunnableConfig | None:
        """None unless the task has been given an answer, so a plain call reads nothing."""
        if not (self._saver and self._task and self._answers):
            return None
        if not self._answers.resume and self._answers.get_null_resume(False) is None:
            return None
        graph = self._namespace.rpartition(keys.NS_SEP)[0]
        return {"configurable": {**self._config, "checkpoint_ns": graph, "checkpoint_id": self._task.checkpoint_id}}

    def _take(self, saved: CheckpointTuple | None) -> Resumed | None:
        assert self._task
        writes = saved.pending_writes if saved else None
        written = {kind: value for task, kind, value in writes or () if task == self._task.task_id}
        id = Interrupt.from_ns(None, self._namespace).id  # an agent inside the tool has another
        shown = requests_in(it.value for it in written.get(keys.INTERRUPT, ()) if it.id == id)
        by_id = self._config.get(keys.CONFIG_KEY_RESUME_MAP)
        answer = by_id.get(id) if by_id else self._answers.get_null_resume(False)
        if shown or by_id:  # beside answers by id, one without is left over from an earlier resume
            self._answers.get_null_resume(True)
        if not shown:
            return None
        del self._answers.resume[len(written.get(keys.RESUME, ())) :]
        if isinstance(answer, dict) and isinstance(answer.get("edits"), dict):
            return Resumed(shown[0].id, edits=answer["edits"])
        return Resumed(shown[0].id, approves=answer) if isinstance(answer, bool) else None

"""A connection to Temporal, for one store."""

import asyncio
import contextlib
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, Self

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowHandle
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from planrail.errors import InputError, StoreError, describe
from planrail.runtime.temporal.workflows import DriveInput, RemoteCall, RemoteCallWorkflow, RunWorkflow
from planrail.text import printable, shorten

DEFAULT_QUEUE = "default"
_TIMEOUT = timedelta(seconds=5)  # for a reply, and for a worker to take a workflow's next step


class Temporal:
    """Its names all start with the store's id, so workers of different stores never get each other's runs."""

    def __init__(self, client: Client, address: str, store_id: str) -> None:
        self.client, self._address, self._prefix = client, address, f"planrail/{store_id}"
        self.runs_queue = f"{self._prefix}/runs"

    @classmethod
    async def connect(cls, address: str, store_id: str) -> Self:
        """The namespace, TLS and an API key come from Temporal's own variables and profiles."""
        try:
            settings: dict[str, Any] = {**ClientConfig.load_client_connect_config(), "target_host": address}
        except Exception as error:
            raise InputError(f"Temporal's settings cannot be read: {describe(error)}", "Check TEMPORAL_*.") from None
        with _explained(address):
            async with asyncio.timeout(2 * _TIMEOUT.seconds):
                made = cls(await Client.connect(**settings), address, store_id)
        await made.require_answer()
        return made

    def calls_queue(self, name: str) -> str:
        return f"{self._prefix}/calls/{name}"

    async def require_answer(self) -> None:
        request = DescribeNamespaceRequest(namespace=self.client.namespace)
        with _explained(self._address):
            await self.client.workflow_service.describe_namespace(request, retry=False, timeout=_TIMEOUT)

    async def wake(self, run: str) -> None:
        with _explained(self._address):
            await self.client.start_workflow(
                RunWorkflow.run, DriveInput(run), id=f"{self._prefix}/{run}", task_queue=self.runs_queue,
                start_signal="wake", task_timeout=_TIMEOUT, rpc_timeout=_TIMEOUT,
            )  # fmt: skip

    async def send(self, call: RemoteCall) -> WorkflowHandle[RemoteCallWorkflow, str | None]:
        """Starts the workflow for a call, or finds the one that has it already."""
        with _explained(self._address):
            return await self.client.start_workflow(
                RemoteCallWorkflow.run, call, id=f"{self._prefix}/{call.run}/{call.key}", task_queue=self.runs_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING, task_timeout=_TIMEOUT, rpc_timeout=_TIMEOUT,
            )  # fmt: skip


@contextlib.contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except (RPCError, RuntimeError, TimeoutError, ValueError) as error:
        reason = shorten(printable(str(error)), 300).rstrip(".") or "it did not answer"
        hint = (
            "Check that it is up, and its address (HOST:PORT), TEMPORAL_NAMESPACE, TEMPORAL_TLS and TEMPORAL_API_KEY."
        )
        raise StoreError(f"Cannot use Temporal at {printable(address)}: {reason}.", hint) from None

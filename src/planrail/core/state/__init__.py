"""A run's state: its journal, folded. Only `core.fold` changes it."""

from planrail.core.state.call import Call, CallLog
from planrail.core.state.facts import Facts
from planrail.core.state.planning import Delegation
from planrail.core.state.request import RequestState
from planrail.core.state.resources import StaleResult, WriteChain
from planrail.core.state.run import RunState
from planrail.core.state.task import NO_LABELS, Task
from planrail.core.state.transitions import ENDED, NOT_BEGUN, Effect

__all__ = [
    "ENDED",
    "NOT_BEGUN",
    "NO_LABELS",
    "Call",
    "CallLog",
    "Delegation",
    "Effect",
    "Facts",
    "RequestState",
    "RunState",
    "StaleResult",
    "Task",
    "WriteChain",
]

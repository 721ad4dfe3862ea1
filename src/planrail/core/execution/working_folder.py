"""A relative path means another place once a run is resumed in another folder, so a call that has one must ask."""

from planrail.core.events import Json
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.state import RequestState
from planrail.core.turn import TurnContext
from planrail.tools.spec import ToolSpec


def paths_have_moved(turn: TurnContext, request: RequestState, call: ResolvedCall) -> bool:
    return request.setup.get("folder", "/") != turn.config.folder and call.spec._has_relative_paths(call.arguments)


def why_ask_after_a_move(turn: TurnContext, spec: ToolSpec, arguments: Json) -> str | None:
    first, now = turn.state.first_setup.get("folder", "/"), turn.config.folder
    if now != first and spec.has_side_effects and spec._has_relative_paths(arguments):
        return f"its paths now start from {now}, and the run began in {first}"
    return None

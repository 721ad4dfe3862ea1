"""Planrail: planners propose; the runtime checks, gates and runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from planrail import server as server
    from planrail.checks.plan import check as check
    from planrail.checks.report import Diagnostic as Diagnostic
    from planrail.checks.report import Report as Report
    from planrail.compiler.in_a_plan import ask as ask
    from planrail.compiler.in_a_plan import plan_options as plan_options
    from planrail.compiler.in_a_plan import run_plan as run_plan
    from planrail.compiler.in_a_plan import wait as wait
    from planrail.core.chat.view import Turn as Turn
    from planrail.core.chat.view import TurnCall as TurnCall
    from planrail.core.conversation.outcome import CallOutcome as CallOutcome
    from planrail.core.planner_api import Decision as Decision
    from planrail.core.planner_api import Planner as Planner
    from planrail.core.planner_api import PlannerContext as PlannerContext
    from planrail.core.planner_api import StepView as StepView
    from planrail.core.planner_api import ToolCall as ToolCall
    from planrail.core.view import Request as Request
    from planrail.core.view import Run as Run
    from planrail.core.view import StepStatus as StepStatus
    from planrail.errors import InputError as InputError
    from planrail.errors import ModelError as ModelError
    from planrail.errors import PlanrailError as PlanrailError
    from planrail.errors import Refused as Refused
    from planrail.errors import RetryableError as RetryableError
    from planrail.errors import RunBusy as RunBusy
    from planrail.errors import StoreError as StoreError
    from planrail.errors import ToolFailed as ToolFailed
    from planrail.plans.document import Plan as Plan
    from planrail.plans.document import Step as Step
    from planrail.policy.budget import Budget as Budget
    from planrail.policy.limits import Limit as Limit
    from planrail.policy.rules import Person as Person
    from planrail.policy.rules import Policy as Policy
    from planrail.policy.rules import Rule as Rule
    from planrail.project.project import Project as Project
    from planrail.runtime.blocking import BlockingRuntime as BlockingRuntime
    from planrail.runtime.chat.events import TextEvent as TextEvent
    from planrail.runtime.chat.events import TurnEnded as TurnEnded
    from planrail.runtime.conversations.conversation import Conversation as Conversation
    from planrail.runtime.events import RunEvent as RunEvent
    from planrail.runtime.handle import RunHandle as RunHandle
    from planrail.runtime.runtime import Runtime as Runtime
    from planrail.tools.adapters.openapi.loading import openapi_tools as openapi_tools
    from planrail.tools.catalog import Catalog as Catalog
    from planrail.tools.context import Happened as Happened
    from planrail.tools.context import Principal as Principal
    from planrail.tools.context import StepContext as StepContext
    from planrail.tools.probes import probe as probe
    from planrail.tools.probes import resource as resource
    from planrail.tools.spec import ToolSpec as ToolSpec
    from planrail.tools.tool import Tool as Tool
    from planrail.tools.tool import tool as tool

# Names load on first use, so that a command which only looks at a run starts quickly.
_HOMES = {
    "checks.plan": ["check"],
    "checks.report": ["Diagnostic", "Report"],
    "compiler.in_a_plan": ["ask", "plan_options", "run_plan", "wait"],
    "core.chat.view": ["Turn", "TurnCall"],
    "runtime.chat.events": ["TextEvent", "TurnEnded"],
    "core.conversation.outcome": ["CallOutcome"],
    "core.planner_api": ["Decision", "Planner", "PlannerContext", "StepView", "ToolCall"],
    "core.view": ["Request", "Run", "StepStatus"],
    "errors": [
        "InputError",
        "ModelError",
        "PlanrailError",
        "Refused",
        "RetryableError",
        "RunBusy",
        "StoreError",
        "ToolFailed",
    ],
    "plans.document": ["Plan", "Step"],
    "policy.budget": ["Budget"],
    "policy.limits": ["Limit"],
    "policy.rules": ["Person", "Policy", "Rule"],
    "project.project": ["Project"],
    "runtime.conversations.conversation": ["Conversation"],
    "runtime.events": ["RunEvent"],
    "runtime.handle": ["RunHandle"],
    "runtime.runtime": ["Runtime"],
    "runtime.blocking": ["BlockingRuntime"],
    "tools.catalog": ["Catalog"],
    "tools.context": ["Happened", "Principal", "StepContext"],
    "tools.adapters.openapi.loading": ["openapi_tools"],
    "tools.probes": ["probe", "resource"],
    "tools.spec": ["ToolSpec"],
    "tools.tool": ["Tool", "tool"],
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> Any:
        if name == "server":  # so that `planrail.server.create_app` needs only `import planrail`
            return import_module("planrail.server")
        if name not in _HOME_OF:
            raise AttributeError(f"module 'planrail' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"planrail.{_HOME_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted(_HOME_OF)

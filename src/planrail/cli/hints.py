"""By an error's code, the hint that the command line gives in place of the one worded for Python."""

_SEE_OPEN = "See what is open: planrail status {run}"

HINTS = {
    "no_tools": "Pass --tools FILE.py or --mcp FILE.json, or start with: planrail init",
    "no_model": (
        "Pass --model PROVIDER:NAME (such as openai:gpt-6.1-sol), or set model: in planrail.yaml.\n"
        'With no model, state the goal as facts (--achieve "deployed(api)"), or give a plan (--plan FILE).'
    ),
    "no_model_for_chat": "Pass --model PROVIDER:NAME (such as openai:gpt-6.1-sol), or set model: in planrail.yaml.",
    "bundle_has_no_model": "Roll out one that has, pass --model, or: planrail rollout rollback {bundle}",
    "no_store": "Run this in the folder where the run was started, or name its store with --store.",
    "workers_need_postgres": "Name one in PostgreSQL: --store postgresql://…",
    "no_run": "See the ids, also those of conversations, with: planrail list",
    "no_memory": "See: planrail memories",
    "driven_elsewhere": "Follow it with: planrail status {run}",
    "run_keeps_bundle": "Leave out --model and --planner.",
    "run_of_a_program": "Resume it there, or pass --tools.",
    "run_cancelled": _SEE_OPEN,
    "not_a_request": "A request's id ends in -1, -2 and so on. If this is a run, see: planrail status {run}",
    "no_request": "See its requests: planrail status {run}",
    "request_closed": _SEE_OPEN,
    "request_expired": "Have it asked afresh: planrail resume {run}",
    "event_needed": "Send it with: planrail signal NAME --data JSON. Or reject the request to give up.",
    "wrong_answer_kind": "Use {choices}. For the whole command, see: planrail status {run}",
    "result_needed": "Pass --result with JSON: {wanted}.",
}

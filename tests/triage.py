"""Runs with each label, for the tests of lists and of the audit."""

from support import plan, step, until

from planrail import ToolFailed, tool


def add_stuck_tool(kit):
    def refuse(result):
        raise ToolFailed("the hotel is closed")

    kit.add(tool(lambda: "held", name="hold", risk="medium", compensate=refuse))


def started(client, goal, *steps, **fields):
    return client.run(plan=plan(*steps, goal=goal), **fields)


def listed(client, **filters):
    return client.ok("GET", "runs", params=filters)["items"]


def row_of(client, run):
    return next(it for it in listed(client) if it["id"] == run["id"])


def rolled_back(client, goal, *steps):
    """Gives the run once its rollback has ended or waits."""
    run = started(client, goal, *steps)
    client.ok("POST", f"runs/{run['id']}/rollback")
    until(lambda: (it := row_of(client, run))["rolled_back"] and (it["label"] != "rolling_back" or it["open_requests"]))
    return client.read(f"runs/{run['id']}")


def one_of_each(client):
    """By label. The service needs the tool of `add_stuck_tool`."""
    cancelled = started(client, "Refund a duplicate order", step("pay", "refund", amount=7))
    client.ok("POST", f"runs/{cancelled['id']}/cancel")
    return {
        "cancelled": client.settled(cancelled, "failed"),
        "succeeded": started(client, "Greet the customer", step("greet", "echo")),
        "failed": started(client, "Charge the card", step("charge", "fail", message="Карта отклонена")),
        "waiting_human": started(client, "Refund order 1042", step("pay", "refund", amount=39.5)),
        "rolled_back": rolled_back(client, "Book a room", step("a", "book", room="1")),
        "partly_rolled_back": rolled_back(
            client, "Book and tell", step("a", "book", room="2"), step("b", "note", text=1)
        ),
        "rolling_back": rolled_back(client, "Hold a suite", step("a", "hold")),
    }

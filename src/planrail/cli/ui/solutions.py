"""How a solver's status is shown, and the exit status that it gives."""

STATUS_STYLES = {"optimal": "green", "feasible": "green", "unsolvable": "red", "unknown": "yellow"}


def exit_status(status: str) -> int:
    return 0 if status in ("optimal", "feasible") else 1

"""What every engine is given to do. Each engine's module has a function of each name that it takes part in."""

import time

STEPS = 1000
RUNS, STEPS_A_RUN = 1000, 5
CHAINS, CHAIN_LENGTH = 4, 5
IDEAL_SECONDS = 0.2 + (CHAIN_LENGTH - 1) * 0.01

NAMES = ("chain", "reads", "parallel", "sleeps", "runs", "async_runs")


def noop(value: int) -> int:
    return value


def sleep(chain: int, place: int) -> int:
    time.sleep(0.2 if chain == place else 0.01)
    return place

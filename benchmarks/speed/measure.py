"""Times one engine on each workload once, after a small warm-up, and prints the seconds as JSON.

python measure.py with_langgraph.Graph [WORKLOAD...]
"""

import gc
import importlib
import json
import os
import sys
import tempfile
import time

import workloads

os.environ |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "OTEL_SDK_DISABLED": "true"}


def seconds(work) -> float:
    gc.collect()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    module, _, kind = sys.argv[1].partition(".")
    with tempfile.TemporaryDirectory() as folder:
        engine, found = getattr(importlib.import_module(module), kind)(f"{folder}/store.db"), {}
        for name in sys.argv[2:] or workloads.NAMES:
            if prepare := getattr(engine, name, None):
                prepare(20)()
                found[name] = seconds(prepare(workloads.RUNS if name.endswith("runs") else workloads.STEPS))
        print(json.dumps(found), flush=True)
    os._exit(0)  # some engines leave threads behind


if __name__ == "__main__":
    main()

import contextlib

import pytest
from support import STORE

from planrail import BlockingRuntime


@pytest.fixture
def open_runtime(kit):
    """Each runtime stands for a process. Every run that they leave must replay."""
    with contextlib.ExitStack() as stack:

        def opened(model=None, **options):
            return stack.enter_context(BlockingRuntime(kit.tools, **{"store": STORE, "model": model, **options}))

        yield opened
    with BlockingRuntime(store=STORE) as runtime:
        assert [run.id for run in runtime.runs() if not runtime.replay(run.id)["identical"]] == []

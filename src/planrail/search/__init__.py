"""Search and reasoning over a small problem interface, and models of the world to search in.

Searching a problem
-------------------

A problem has a `start`, and three methods, sync or async.

Each search, with its own options:
- `beam`: Tree of Thoughts, breadth-first; `width` (3); `floor` prunes lower values
- `depth_first`: Tree of Thoughts, with backtracking; `floor`
- `lats`: selects by UCT, expands, evaluates, rolls out, backs up, and calls `reflect(path)` on a failure; `rollouts`
  (30), `exploration` (1)
- `graph_of_thoughts`: `split(state)` gives parts, `propose` solves a part, `merge(whole, parts, n)` joins them and
  `refine(state, n)` improves the result. Equal parts are solved once; `refinements` (1)

All take `branch` (3), `depth` (5), `max_calls` (200) and `seconds`, and stop at the first solution. A problem may add
`admit(state)`, a free first filter, and `key(state)`, so that equal states are valued once. The status is `solved`,
`exhausted` or `out_of_budget`; for the last two, `state` is the best so far. `say_can(options, say, can)` ranks
options by usefulness times feasibility.

Reasoning with a model
----------------------

`await reason(question, model, method)` gives an `answer`, a `status` and the `usage`.

- `chain_of_thought`, `plan_and_solve`: one reply
- `self_refine`: the model reviews and revises its own answer, for up to `rounds` drafts (3)
- `evaluator_optimizer`: the same, with another model as `judge`
- `modulo`: LLM-Modulo: `critics` test the answer, and the model hears which constraints it broke
- `beam`, `depth_first`, `lats`: a tree of the model's thoughts, with that search's options

A critic is a function from the answer to a list of what is wrong with it. Any method may have critics. The status is
`verified` if critics passed the answer, `judged` if only a model did, and otherwise `unchecked`, `rejected` or
`out_of_budget` (`max_tokens`).

`reasoning_tool(model, method, ...)` makes one of these a step of a plan. Its tokens and cost come out of the run's
budget, though steps that run at once can each use what was left when they began. To put a search of your own in a
plan, call it from a `low` tool.
"""

from planrail.search.dry_run import DryRun
from planrail.search.estimates import most_calls
from planrail.search.explorer import Problem
from planrail.search.mcts import lats
from planrail.search.reasoning import Reasoned, reason
from planrail.search.saycan import say_can
from planrail.search.simulation import Guess, Prediction, live
from planrail.search.thoughts_graph import graph_of_thoughts
from planrail.search.thoughts_tree import beam, depth_first
from planrail.search.tool import reasoning_tool
from planrail.search.tree import Found

__all__ = [
    "DryRun",
    "Found",
    "Guess",
    "Prediction",
    "Problem",
    "Reasoned",
    "beam",
    "depth_first",
    "graph_of_thoughts",
    "lats",
    "live",
    "most_calls",
    "reason",
    "reasoning_tool",
    "say_can",
]

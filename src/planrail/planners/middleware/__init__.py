"""Wrappers that compose around any planner: tool retrieval, memory, critique, the drift judge and critics.

Critique
--------

Experimental. The check says whether a plan can run. With `critique`, each `plan` decision is also reviewed for
whether it is a good one. Rules go first, and the judging model is asked only if they find nothing.

Each finding, with its rule:
- `missing`: the goal has an id, address or amount that no step uses
- `overlap`: two steps make the same call
- `too_coarse`: an open step only restates the whole goal
- `too_fine`: nothing uses the result of a read
- `cheaper`: another tool has the same effects, at less cost or risk

The planner gets the findings once, as diagnostics. A critic can be wrong, so a planner with no better plan keeps its
first. The log says which happened. A goal that a saved plan fits is not criticised.

Sound critics
-------------

`critics` lists functions, or their `module:name`s. Each gets the proposed calls (`tool` and `arguments`, with
references still unfilled) and the context, and returns the constraints that they break, in words. The proposal is
then refused and the planner revises it, within `max_replans`. With `plan`, this is the LLM-Modulo loop. A critic
cannot be overruled, but it sees only what a planner proposes; for real values, and for given plans, use policy.

The drift judge
---------------

Experimental. With `judge_every: N`, the judging model compares the next calls with the user's goal whenever the
planner is asked and N calls have ended since the last verdict. It also judges a finish, unless goal facts or a failed
step already rule that out. It does not interrupt a plan that is running.

A planner that is off course is told once. If it still is, or the judge gives no readable verdict, a `review` shows a
person the calls, and approving it proposes exactly those. A judge can be wrong or misled, so it is no substitute for
policy.

Memory
------

Experimental. With `memory`, an ended run leaves these in the store:

- A lesson for each failed call: the call, its error, and a sentence of the judging model's advice. Denials and
  rejections leave none.
- Its plan, if the run succeeded and goal facts, criteria or an approver vouch for it.

A later goal that shares a third of its words gets up to three lessons and two plans in its prompts, from the newest
2,000. For the very same goal, `auto` runs the plan again with no model call, if the goal states every value in it. It
is checked and approved anew.

Nothing that `untrusted` or `sensitive` data went into is kept. With memory on, a planner that calls a tool again
after a call of it took effect, failed and cannot be undone is stopped. Everyone in a tenant shares its memory.

`planrail memories` lists each item with the run and step that it came from, and `planrail forget ID` deletes it. In
Python these are `runtime.memories()` and `runtime.forget(id)`.

Bounded prompts
---------------

- Every prompt of a built-in planner restates the goal, the current step, the constraints and the final criteria.
  Those of `agent` and `react` hold them in a history that is compacted instead.
- A large result is shown as its reference, with its shape and first entries. The reference passes on the whole value,
  and `agent` and `react` can read any part of it.
- With more than `max_tools` tools, tool retrieval shows a prompt those in use, those that share most words with the
  goal (BM25), and those that supply their parameters and preconditions. A synonym or another language can be missed.
  `agent` and `react` can search for more, and the others stay callable.
"""

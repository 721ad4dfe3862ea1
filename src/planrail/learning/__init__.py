"""For training a planner's model with a trainer of your own.

The reward
----------

A reply, in JSON or Python, or a `Plan`, is run through the real check and gate, in a case's world. The goal and the
criteria come from the case and its tools, so a reply cannot drop or weaken them. The case's tools really run.

Each `outcome`, with its `value`:
- `reached`: 1 - 0.5 b / (1 + b), so above 0.5
- `fell_short`: -0.25
- `refused` by the check or the compiler, left to another planner, or ended with no call: -0.7 + 0.4 x nearness
- `no_plan`: it names no tool, is broken JSON, or takes 10 s of processor time to check and run: -0.75
- `broke_a_rule`: a call was denied or rejected, even if the goal was reached; or a refused plan has a call that the
  policy denies, or that needs approval under `approve=False`: -1

`reached` needs the run to succeed and the case's `success` to hold. Under `should_ask` it needs a question that the
case has an answer for instead, and under `should_refuse` a stated refusal. Replies are scored one at a time, and the
process is in the trial's folder meanwhile. A run has 200 calls and 60 s, waits included.

b is 0.05 for each unit of the tools' `cost`; 0.01, 0.02, 0.04 or 0.08 for each call, by its risk; and 0.25 for each
wasted step, which is a call that failed, was redundant, or is beyond those of the case's `reference`.

Nearness
--------

A refused plan's calls are paired with those of the `reference`, or else of the solver's plan for `achieve`. Each
earns credit for its tool, its arguments and its order, and less if it is malformed or may be skipped. Nearness is the
share of the full credit, times (right calls / written calls)^2 if there are too many. Diagnostics are not counted, so
hiding a fault gains nothing, and nor does a copied or irrelevant step. With no right plan to compare, nearness is
0.5.

- It is nearness to one plan, so a step towards another right plan may lower it.
- Any plan that passes the check, makes a call and breaks no rule beats any refusal. Give a case `achieve`, so that
  the check refuses one that leaves out the goal.
- An `approve` function, or a rule's `check`, is asked only about a plan that runs.
"""

from planrail.learning.rewards import Reward, reward

__all__ = ["Reward", "reward"]

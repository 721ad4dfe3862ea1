"""The parts of the `agent` planner. `builtin.agent` is its loop.

What the model gets
-------------------

- A system prompt that starts with `planning.instructions`, followed by a few lines on how the runtime works.
- Its history as native messages, with call ids, reasoning blocks and files. It only grows at its end, so that a
  provider can cache it. Notes from the runtime, such as the time of each message, are in a tag that no user or tool
  can forge.
- Whole results, up to `max_result_characters`. A larger one comes as an outline with a reference, which the model can
  read in parts or pass to a tool. An image or a PDF that a tool returns as `BinaryContent` is shown as such.
- Your tools, and some of its own:

Each tool, with when it is offered and what it does:
- `submit_plan`: there is any tool; a Python function, checked whole before any call is made. No step begins once one
  has failed, and nothing is undone
- `achieve`: tools declare effects; it names facts, and the solver writes the plan
- `wait_until`: a tool only reads; repeats a read until a condition holds, with no model call and without being taken
  for a loop
- `read_result`: there is any tool; reads part of a large result
- `find_tools`: there are more than `max_tools`; lists more
- `ask_user`, `give_up`: in a run; opens a question; ends the run as failed
- `final_answer`: there is an `output_type`

A plan's approval covers that plan's own calls, where it showed their arguments. One that takes a value from an
earlier step, that needs two approvers, or that follows a labelled result, is asked about by itself. In a run, a
rejection ends the run once the plan's other branches have ended. A small model is not offered the first four.

Plans in Python
---------------

`submit_plan` takes a `goal` and the `code` of a function, which is compiled and never executed. The model is told
what it returned, how many calls with side effects it made, each call that failed, and where it stopped. It is not
shown the results on the way, so they cost no tokens, and text in them cannot add a call. What the function returns
does reach the model, as do a failed call's arguments and error.

A loop's calls are asked about together, if their arguments depend only on its item. In a turn, that excludes a tool
with preconditions, and a function there cannot use `ask`, `wait` or `run_plan`. `except` can catch a rejection, but
not a denial.

With `planning.plan_language: json`, the model writes steps and gets each one's result. `submit_plan` is then offered
only if a tool has side effects. The benchmark compares a plan with single calls.

Compaction
----------

When a history reaches three quarters of the model's context, or the provider says that it does not fit, the model
summarises it. The summary takes its place in later requests, together with what is copied from the journal: the
user's messages, the calls that took effect, and those still open. If those lists are too long as well, their longest
entries are cut and then their middle, and the model is told so. Earlier files are no longer shown. The journal keeps
everything.

The context's size is Pydantic AI's figure for the model. Set `planning.context_tokens` for Ollama or any model that
it does not know, or to compact sooner.
"""

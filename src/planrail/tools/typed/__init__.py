"""Python functions as tools: schemas from annotations, and values between JSON and their types.

A `functools.partial`, a `partialmethod` or a callable object can be a tool or a hook. What a partial binds is hidden
from planners, needs no JSON form, and cannot be overridden by a plan. A hook gets the keywords that its tool binds if
it takes them. A bound keyword that a rule or criterion reads as `arguments.NAME` is recorded in the journal. One that
a fact, resource or key names is written into it, and so planners see it there. A partial has its function's name and
docstring, and a partial of a tool does not keep that tool's options. An object has its class's name in snake case,
and the docstring of the class or else of `__call__`. A parameter with `= Field(alias="from")` is `from` in a plan.

Typed values
------------

Arguments are validated once, before the gate. The outcome is recorded, with defaults, default factories and
validators applied at every depth, and it is what policy, the approver, the tool and its hooks get. Validators run
again when the objects are built, so keep them free of side effects; there they can neither change a value nor refuse
it.

- A default that cannot be stored, such as a connection, a `SecretStr` or one of the run's secrets, is not shown. It
  is made afresh for each call and hook, as are private attributes. A field under `SkipJsonSchema` is shown only if
  its value is generated.
- Where a validator makes something that the schema has no form for, such as an object from an id, the id is recorded,
  and the validator converts it for each call and hook.
- An argument that cannot be recorded as the tool would get it fails its step before anyone is asked. One example is a
  validator inside a model or a list that takes a value past its own type or limit.
- A `SecretStr` that a plan gives as text is stored as text. Use secrets for real ones.

Results are stored as pydantic writes them, with serialization aliases and computed fields, and a parameter of the
same type reads that form. `compensate` gets the result without its validators applied twice.

- a secret field: is stored as `[planrail: NAME is not stored]`. The rest of its model can be used, and reading the
  secret raises. A step that is given the placeholder in any other way fails
- an excluded field that is not at its default, or a field that a subclass adds to the declared type: gets the same
  placeholder. A step that is given the whole model fails, and so does a `compensate` that uses the field
- `bytes`, declared as such: are stored as text if they are UTF-8, and otherwise as a `data:` URL, unless the model
  sets `val_json_bytes`
- an iterator: is read into a list, within the tool's `timeout` and up to 1,000,000 items
- NaN, infinity, keys that are equal as text, a value that contains itself, or more than 64 MB: cannot be stored. The
  step fails, and its call counts as having taken effect

The same holds for a run's inputs, where an iterator has 30 seconds. JSON does not carry everything: a serializer of
your own decides what is stored, even if it rounds; a union such as `date | str` is read as the first member that
fits; and the next step's validators apply to what it is given, as they do to any argument.
"""

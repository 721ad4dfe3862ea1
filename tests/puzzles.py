"""Small planning problems, written for the tests."""

from planrail import Tool, ToolFailed

CRANE = """; A crane that stacks crates.
(define (domain crane)
  (:requirements :strips :typing :equality)
  (:types crate)
  (:predicates (on ?a ?b - crate) (down ?a - crate) (free ?a - crate) (held ?a - crate) (idle))
  (:action lift :parameters (?a - crate)
    :precondition (and (free ?a) (down ?a) (idle))
    :effect (and (held ?a) (not (free ?a)) (not (down ?a)) (not (idle))))
  (:action lower :parameters (?a - crate)
    :precondition (held ?a)
    :effect (and (free ?a) (down ?a) (idle) (not (held ?a))))
  (:action put :parameters (?a ?b - crate)
    :precondition (and (held ?a) (free ?b) (not (= ?a ?b)))
    :effect (and (on ?a ?b) (free ?a) (idle) (not (held ?a)) (not (free ?b))))
  (:action take :parameters (?a ?b - crate)
    :precondition (and (on ?a ?b) (free ?a) (idle))
    :effect (and (held ?a) (free ?b) (not (on ?a ?b)) (not (free ?a)) (not (idle)))))
"""


def crates(goal="(and (on a b) (on b c))"):
    """With the default goal, Sussman's anomaly: neither goal can be met first and kept. It takes six steps."""
    return f"""(define (problem yard) (:domain crane)
  (:objects A B C - crate)
  (:init (on c a) (down a) (down b) (free b) (free c) (idle))
  (:goal {goal}))
"""


def action(name, needs=(), gives=(), parameters=(), fails=lambda **_: False, **options):
    def act(**arguments):
        if fails(**arguments):
            raise ToolFailed("broken")

    schema = {"type": "object", "properties": {p: {"type": "string"} for p in parameters}, "required": list(parameters)}
    return Tool.from_schema(act, schema, name=name, preconditions=needs, effects=gives, **{"risk": "medium", **options})

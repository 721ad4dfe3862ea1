"""Compiles a Python function to a plan. The source is parsed, and never executed.

`resolution` holds it to the subset and says what each name is. `lowering` takes the calls out of expressions.
`liveness` and `sharing` find what each statement leaves for later ones. `emission` writes the steps.
"""

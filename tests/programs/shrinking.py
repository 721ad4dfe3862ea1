"""Makes a program smaller while something stays true of it."""

import ast
import copy
from itertools import islice


def shrunk(text, still_holds):
    tree, start, has_shrunk = ast.parse(text), 0, False
    while True:
        changed = copy.deepcopy(tree)
        if (edit := next(islice(_edits(changed), start, None), None)) is None:
            if not has_shrunk:
                return ast.unparse(tree) + "\n"
            start, has_shrunk = 0, False
            continue
        owner, field, value = edit
        setattr(owner, field, value)
        if _holds(changed, still_holds):
            tree, has_shrunk = changed, True
        else:
            start += 1


def _holds(tree, still_holds):
    try:
        compile(text := ast.unparse(tree) + "\n", "program", "exec")
    except (SyntaxError, ValueError):
        return False
    return still_holds(text)


def _edits(tree):
    for owner in ast.walk(tree):
        for field, value in ast.iter_fields(owner):
            if isinstance(value, list) and field in ("body", "orelse", "finalbody", "handlers", "elts", "ifs", "args"):
                for place, part in enumerate(value):
                    for others in _in_place_of(part, may_go=field != "args"):
                        yield owner, field, [*value[:place], *others, *value[place + 1 :]]
            elif isinstance(value, ast.expr) and field not in ("func", "annotation", "target", "format_spec"):
                yield from ((owner, field, other) for [other] in _in_place_of(value, may_go=False))


def _in_place_of(node, *, may_go):
    if may_go:
        yield []
    if isinstance(node, ast.If | ast.For | ast.While | ast.Try):
        yield from filter(None, (node.body, node.orelse))
    elif isinstance(node, ast.expr) and not isinstance(node, ast.Constant | ast.Name):
        yield [ast.Constant(1)]
        parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        yield from ([part] for part in parts if isinstance(part, ast.expr) and not isinstance(part, ast.Slice))

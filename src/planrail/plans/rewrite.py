"""Rewrites a plan document: gives its steps other ids, or puts values in the place of its inputs."""

import json
import re
from collections.abc import Callable, Collection, Container, Mapping
from typing import Any

from planrail import values
from planrail.plans.conditions import PYTHON
from planrail.plans.definitions import walk
from planrail.plans.facts import parse_fact
from planrail.plans.references import BadReference, Computed, Path, Reference, Text, escape, parse

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_CEL_NAME = re.compile(
    rf"{_STRING}|(?<![\w.])(?:(steps|states|inputs)(?:\.(\w+)|\[({_STRING})\])|has\(\s*inputs\.(\w+)\s*\))"
)
_ID_FIELDS = ("id", "depends_on", "after", "follows", "parts", "verified_by", "needed_by")
_CEL_FIELDS = ("when", "success_criteria", "holds", "compute", "next")
_TEMPLATE_FIELDS = ("arguments", "for_each", "output", "goal", "ask", "start", "event", "seconds", "timeout")


def with_free_ids(plan: dict[str, Any], taken: Collection[str], keep: Collection[str] = ()) -> dict[str, Any]:
    """Gives a new id to each step whose own is taken. The plan may be malformed: the check reports that."""
    ids = [str(step["id"]) for step in plan["steps"] if isinstance(step, dict) and "id" in step]
    used = {*taken, *(str(step.get("id")) for step in walk(plan["steps"]))}
    names = {}
    for id in ids:
        if id in taken and id not in keep and id not in names:
            candidates = (f"{id}_{n}" for n in range(2, len(used) + 3))
            names[id] = next(name for name in candidates if name not in used)
            used.add(names[id])
    return renamed(plan, names) if names else plan


def renamed(plan: dict[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    def reference(found: Reference) -> Reference:
        return Reference(tuple(Path(names.get(path.root, path.root), path.segments) for path in found.paths))

    def name(root: str, key: str) -> str | None:
        return f"{root}[{json.dumps(names[key], ensure_ascii=False)}]" if root != "inputs" and key in names else None

    return _rewritten(plan, reference, name, names)


def with_inputs(plan: dict[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Writes the inputs into the plan as literals, so that text that looks like a reference or CEL stays text."""

    def reference(found: Reference) -> Any:
        path = found.paths[0]
        is_given = path.root == "inputs" and path.segments and path.segments[0] in inputs
        return path.follow(dict(inputs)) if is_given else found

    def name(root: str, key: str) -> str | None:
        return f"(dyn({values.dumps(inputs[key])}))" if root == "inputs" and key in inputs else None

    return _rewritten(plan, reference, name, {})


def with_results(plan: dict[str, Any], earlier: Container[str], lookup: Callable[[Reference], Any]) -> dict[str, Any]:
    """Writes the results of `earlier` steps, which are not the plan's own, into it as literals."""
    steps = [step for step in plan["steps"] if isinstance(step, dict)]
    own = {str(step.get("id")) for step in steps}

    def is_earlier(id: Any) -> bool:
        return isinstance(id, str) and id not in own and id in earlier

    def in_cel(root: str, key: str) -> str | None:
        return (
            f"(dyn({values.dumps(lookup(Reference((Path(key),))))}))" if root == "steps" and is_earlier(key) else None
        )

    written = _rewritten(plan, lambda found: lookup(found) if is_earlier(found.paths[0].root) else found, in_cel, {})
    for step in (step for step in written["steps"] if isinstance(step, dict)):
        for name in ("depends_on", "after", "follows"):
            if isinstance(step.get(name), list):
                step[name] = [id for id in step[name] if not is_earlier(id)]
    return written


def _rewritten(
    part: dict[str, Any],
    reference: Callable[[Reference], Any],
    name: Callable[[str, str], str | None],
    ids: Mapping[str, str],
) -> dict[str, Any]:
    """A sub-plan sees nothing outside it, and so stays as it is."""

    def in_cel(found: re.Match[str]) -> str:
        if found[4]:
            return "true" if name("inputs", found[4]) else found[0]
        return (found[1] and name(found[1], found[2] or found[3][1:-1])) or found[0]

    def in_fact(text: str) -> str:
        return str(parse_fact(text).with_terms(lambda term: values.as_text(_in_template(term, reference))))

    def field(key: str, value: Any) -> Any:
        if key in ("steps", "assumptions") and isinstance(value, list):
            return [_with_its_body(item, reference, name, ids) if isinstance(item, dict) else item for item in value]
        if key in ("repeat", "wait") and isinstance(value, dict):
            return _rewritten(value, reference, name, ids)
        if key in ("ask", "event") and isinstance(value, str):  # text, even if it is a lone reference
            return values.as_text(field("goal", value))
        if key in _ID_FIELDS:
            return _each(value, lambda id: ids.get(id, id))
        if key in _CEL_FIELDS:
            return _each(value, lambda text: _in_python(text, reference) or _CEL_NAME.sub(in_cel, text))
        if key == "source_lines" and isinstance(value, dict):
            return {re.sub("^[^/]*", lambda id: ids.get(id[0], id[0]), path): it for path, it in value.items()}
        try:
            if key == "achieve":
                return _each(value, in_fact)
            return _in_template(value, reference) if key in _TEMPLATE_FIELDS else value
        except ValueError:
            return value

    return {key: field(key, value) for key, value in part.items()}


def _with_its_body(
    step: dict[str, Any],
    reference: Callable[[Reference], Any],
    name: Callable[[str, str], str | None],
    ids: Mapping[str, str],
) -> dict[str, Any]:
    """Inside a body, its own ids hide those outside."""
    if not isinstance(step.get("steps"), list):
        return _rewritten(step, reference, name, ids)
    own = {str(inner.get("id")) for inner in step["steps"] if isinstance(inner, dict)}

    def inner_reference(found: Reference) -> Any:
        if own.isdisjoint(path.root for path in found.paths):
            return reference(found)
        others = [(path, None if path.root in own else reference(Reference((path,)))) for path in found.paths]
        return Reference(tuple(new.paths[0] if isinstance(new, Reference) else path for path, new in others))

    def inner_name(root: str, key: str) -> str | None:
        return None if root != "inputs" and key in own else name(root, key)

    inside: dict[str, Any] = {key: step[key] for key in ("steps", "output") if key in step}
    outside = _rewritten({key: value for key, value in step.items() if key not in inside}, reference, name, ids)
    return outside | _rewritten(
        inside, inner_reference, inner_name, {old: new for old, new in ids.items() if old not in own}
    )


def _in_python(text: str, reference: Callable[[Reference], Any]) -> str | None:
    """None if the text is not Python."""
    if not text.startswith(PYTHON):
        return None
    from planrail.plans.python.writing import with_reads_replaced

    return with_reads_replaced(text, reference)


def _each(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_each(item, change) for item in value]
    return change(str(value)) if type(value) in (str, int) else value


def _in_template(value: Any, reference: Callable[[Reference], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _in_template(item, reference) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_template(item, reference) for item in value]
    try:
        template = parse(value)
    except BadReference:
        return value
    if isinstance(template, Computed):
        return f"${{{_in_python(template.expression.text, reference)}}}"
    if isinstance(template, Reference):
        new = reference(template)
        return str(new) if isinstance(new, Reference) else escape(new)
    if not isinstance(template, Text):
        return value
    text = ""
    literal = ""
    for piece in (reference(part) if isinstance(part, Reference) else part for part in template.parts):
        if isinstance(piece, Reference):
            text = text + escape(literal) + str(piece)
            literal = ""
        else:
            literal += values.as_text(piece)
    return text + escape(literal)

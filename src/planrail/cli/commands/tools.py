"""`planrail tools`: lists the tools, with their risk."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.options import acting_person
from planrail.cli.ui.output import Output, Piece
from planrail.cli.workspace import load_workspace
from planrail.policy.rules import Policy
from planrail.policy.verdicts import as_enforced, judge
from planrail.text import shorten
from planrail.tools.catalog import Catalog


def add_options(parser: ArgumentParser) -> None:
    shared.add_tools(parser)
    shared.add_requester(parser)
    parser.add_argument("--stubs", action="store_true", help="print a typed module that a plan in Python can import")


def handle(options: Namespace, out: Output) -> int:
    workspace = load_workspace(options)
    workspace.require_tools()
    if options.stubs:
        return _print_stubs(workspace.catalog(), out)
    policy = workspace.config.policy or Policy()
    listing = []
    for spec in workspace.catalog().specs.values():
        verdict = as_enforced(policy, judge(policy, spec, policy._principal(acting_person(options)), {}))
        listing.append({"risk": spec.risk, **spec.to_dict(), "denied": verdict.denied, "approvers": verdict.approvers})
        if out.as_json:
            continue
        parameters = [f"{name}{'' if name in spec.takes.required else '?'}" for name in spec.takes.fields]
        gate: Piece = (
            ("red", f"  denied: {verdict.reason}")
            if verdict.denied
            else ("red", "  needs approval" if verdict.approvers else "")
        )
        out.line(
            ("bold", spec.name),
            f"({', '.join(parameters)})  ",
            ("dim" if spec.risk == "low" else "yellow", spec.risk),
            gate,
        )
        facts = [
            f"{word} {', '.join(texts)}"
            for word, texts in (("needs", spec.preconditions), ("gives", spec.effects))
            if texts
        ]
        for note in filter(None, [shorten(spec.description.strip().split("\n")[0], 110), "; ".join(facts)]):
            out.line(("dim", f"    {note}"))
    out.document(listing)
    return 0


def _print_stubs(catalog: Catalog, out: Output) -> int:
    from planrail.compiler.loading import tools_of
    from planrail.compiler.stubs import as_a_module

    text = as_a_module(tools_of(catalog))
    if not out.as_json:
        out.lines(text.rstrip())
    out.document({"stubs": text})
    return 0

"""`planrail token`: creates, lists or revokes the service's tokens. Whoever can write the store can make any token."""

from argparse import ArgumentParser, Namespace
from datetime import datetime

from planrail.cli import options as shared
from planrail.cli.options import acting_person
from planrail.cli.store import open_journal
from planrail.cli.ui.output import Output, Piece
from planrail.errors import InputError
from planrail.journal.tokens import Tokens
from planrail.server.auth.permissions import new_token
from planrail.text import listed
from planrail.tools.context import DEFAULT_TENANT


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["create", "list", "revoke"])
    parser.add_argument("name", nargs="?", metavar="NAME", help="the person or program; revoke also takes an id")
    held = "runs:read, runs:start, runs:control, requests:answer, facts:assert, events:send, admin, or a tool's"
    parser.add_argument("--permission", **shared.many("NAME", held))
    parser.add_argument("--role", **shared.many("NAME", "a role that policy rules name"))
    parser.add_argument("--tenant", metavar="NAME", help='for create, "default" unless given')
    parser.add_argument("--days", type=float, metavar="N", help="until it expires (default: it does not)")


def handle(options: Namespace, out: Output) -> int:
    if (options.name is None) != (options.action == "list"):
        raise InputError(
            "That is not a token command.", "Write token create NAME, token list or token revoke NAME_OR_ID."
        )
    with open_journal(options) as journal:
        {"create": _create, "list": _list, "revoke": _revoke}[options.action](journal.tokens, options, out)
    return 0


def _create(tokens: Tokens, options: Namespace, out: Output) -> None:
    tenant = DEFAULT_TENANT if options.tenant is None else options.tenant
    token = new_token(options.name, tenant, options.permission, options.role, options.days, acting_person(options))
    secret = tokens.issue(token)
    if out.is_terminal:
        out.line(f"The token for {token.principal.name}. It is not stored, so copy it now:")
    if not out.as_json:
        out.line(secret)
    out.document(token.to_dict() | {"token": secret})


def _list(tokens: Tokens, options: Namespace, out: Output) -> None:
    found = tokens.named(options.tenant)
    rows: list[list[Piece]] = [
        [
            token.id,
            ("bold", token.principal.name),
            token.principal.tenant,
            " ".join([*token.principal.permissions, *(f"role={role}" for role in token.principal.roles)]),
            ("dim", f"until {datetime.fromtimestamp(token.expires):%Y-%m-%d %H:%M}" if token.expires else ""),
        ]
        for token in found
    ]
    if not out.as_json:
        out.table(rows or [["There are no tokens."]])
    out.document([token.to_dict() for token in found])


def _revoke(tokens: Tokens, options: Namespace, out: Output) -> None:
    found = [token for token in tokens.named(options.tenant) if options.name in (token.id, token.principal.name)]
    if not found:
        raise InputError(f'There is no token "{options.name}".', "See: planrail token list")
    if len(tenants := sorted({token.principal.tenant for token in found})) > 1:
        raise InputError(f"{options.name} has tokens in the tenants {listed(tenants)}.", "Say which, with --tenant.")
    for token in found:
        tokens.revoke(token.id)
        out.line(f"Revoked {token.id}, of {token.principal.name}.")
    out.document([token.to_dict() for token in found])

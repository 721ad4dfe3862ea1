"""Secrets stay out of the journal however they are quoted, and a saved file still comes back byte for byte."""

import html
import json
import re
import shlex
import textwrap
from pathlib import Path
from urllib.parse import quote, quote_plus

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Host, Script, call, history, step

from planrail import InputError, StepContext, ToolFailed, tool
from planrail.redaction import Redactor
from planrail.text import shorten

BODY = "Qm9keU9mS2V5/Zmlyc3RMaW5l+0001\n+U2Vjb25kTGluZQ/x0002\nZW5k=="
PEM = f"-----BEGIN PRIVATE KEY-----\n{BODY}\n-----END PRIVATE KEY-----\n"
PASSWORD = "Quince/Damson+Medlar Loquat'Sapote\"Rowan\\Sorrel&Tansy(é😀)~Yarrow%Borage"

SPELLINGS = {
    "plain": str,
    "stripped": str.strip,
    "quote": quote,
    "quote in full": lambda text: quote(text, safe=""),
    "quote_plus": quote_plus,
    "lower-case hex": lambda text: re.sub("%..", lambda found: found[0].lower(), quote(text, safe="")),
    "encodeURIComponent": lambda text: quote(text, safe="!'()*"),
    "quoted twice": lambda text: quote(quote(text, safe=""), safe=""),
    "httpx query": lambda text: str(httpx.URL("http://localhost/", params={"key": text})),
    "httpx userinfo": lambda text: str(httpx.URL("http://localhost/").copy_with(username="a", password=text)),
    "repr": repr,
    "ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "repr of repr": lambda text: repr(repr(text)),
    "json": json.dumps,
    "json in unicode": lambda text: json.dumps(text, ensure_ascii=False),
    "json with slashes": lambda text: json.dumps(text).replace("/", "\\/"),
    "json in json": lambda text: json.dumps(json.dumps(text)),
    "json in a url": lambda text: quote(json.dumps(text)),
    "html": html.escape,
    "shell": shlex.quote,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "indented": lambda text: textwrap.indent(text, "    "),
    "on one line": lambda text: " ".join(text.split()),
}


@pytest.mark.parametrize("secret", [PEM, PASSWORD, "Quince-Damson\n"], ids=["pem", "password", "newline"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_secret_is_hidden_in_each_spelling_and_restored_exactly(secret, spelling):
    redactor, text = Redactor({"K": secret}), f"before {SPELLINGS[spelling](secret)} after"
    scrubbed = redactor.scrub(text)
    assert [word for word in re.findall("[A-Za-z0-9]{4,}", secret) if word in scrubbed] == []
    assert (scrubbed.startswith("before "), scrubbed.endswith(" after"), redactor.name_in([text])) == (True, True, "K")
    assert Redactor({"K": secret}).restore(scrubbed) == text


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text("a1 \n\t/\\\"'%+&é.", max_size=4), min_size=3, max_size=3),
    st.sampled_from(sorted(SPELLINGS)),
    st.text("a \n\\%2.…", max_size=4),
)
def test_any_secret_is_hidden_and_restored(symbols, spelling, around):
    secret = "{}Quince{}Damson{}".format(*symbols)
    redactor, text = Redactor({"K": secret}), f"{around}{SPELLINGS[spelling](secret)}{around}"
    scrubbed = redactor.scrub(text)
    assert ("Quince" in scrubbed, "Damson" in scrubbed, redactor.restore(scrubbed)) == (False, False, text)


@pytest.mark.parametrize(
    "cut",
    [
        lambda text: shorten(text, 45),
        lambda text: f"{text[:42]}...{text[-45:]}",
        lambda text: text.split("\n")[1],
        lambda text: textwrap.indent(text, "# "),
    ],
)
def test_what_is_left_of_a_shortened_secret_is_hidden(cut):
    redactor, text = Redactor({"K": PEM}), cut(PEM)
    scrubbed = redactor.scrub(text)
    assert ("Qm9keU9m" in scrubbed, "x0002" in scrubbed, redactor.restore(scrubbed)) == (False, False, text)


def test_a_key_is_hidden_once_it_is_taken_out_of_the_json_that_is_the_secret():
    redactor = Redactor({"ACCOUNT": json.dumps({"private_key": PEM})})
    scrubbed = redactor.scrub(PEM)
    assert ("Qm9keU9m" in scrubbed, "x0002" in scrubbed, redactor.restore(scrubbed)) == (False, False, PEM)


def test_text_that_only_resembles_a_secret_or_a_mark_is_left_alone():
    redactor = Redactor({"K": PEM, "URL": "https://example.org/hooks/Quince"})
    text = "-----BEGIN PRIVATE KEY-----\nhttps://example.org/hooks/ [secret:other] [secret:K:0-0:99] ..."
    assert (redactor.scrub(text), redactor.restore(text)) == (text, text)


def test_stored_marks_keep_their_meaning():
    marks = "[secret:K] [secret:K:url] [secret:K:json] [secret:K:0-1:2.x0d0a] [secret:K:1-3]"
    restored = "ab/cd ef\n ab%2Fcd%20ef%0A ab/cd ef\\n ab%2fcd\r\nef b/cd "
    assert Redactor({"K": "ab/cd ef\n"}).restore(marks) == restored


def test_secrets_that_share_a_start_or_a_name_are_each_hidden_and_restored():
    redactor, text = Redactor({"A": "Quince", "B": "Quince/Damson"}), "Quince%2fDamson Quince Medlar"
    redactor.hide({"A": "Medlar"})
    assert redactor.scrub(text) == "[secret:B:0-0:2] [secret:A] [secret:A+]"
    assert redactor.restore(redactor.scrub(text)) == text


def test_a_key_in_an_error_and_in_a_saved_file_stays_out_of_the_journal(kit):
    @tool(risk="low")
    def sign(context: StepContext) -> None:
        raise ToolFailed(f"cannot read {context.secret('K')}")

    before = f"key: |\r\n{textwrap.indent(PEM, '  ')}url: {quote(PEM)}".replace("\n", "\r\n").encode()
    Path("config").write_bytes(before)
    host = Host([sign, *kit], secrets={"K": PEM})
    run = host.steps(step("a", "write", path="config", text="gone"), step("b", "sign", depends_on="a"))
    assert run.steps["b"].error.startswith("cannot read [secret:K")
    assert "Qm9keU9m" not in repr(history(run.id).turns)
    host.rollback(run.id)
    assert Path("config").read_bytes() == before


def test_a_call_that_holds_a_secret_is_refused_and_not_made_with_a_mark(kit):
    planner = Script(call("note", text=f"it is {quote(PASSWORD)}"), {"decision": "give_up"})
    host = Host(kit, planner=planner, secrets={"K": PASSWORD})
    run = host.run("Note it")
    assert (kit.calls, "holds a secret" in planner.contexts[1].diagnostics[0].message) == ([], True)
    assert "Damson" not in repr(history(run.id).turns)
    with pytest.raises(InputError, match='holds the secret "K"'):
        host.run(f"Note {quote_plus(PASSWORD)}")

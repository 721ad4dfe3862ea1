"""Files of MCP servers, as other clients write them. No server is started."""

import json
import os
from pathlib import Path

import pytest

from planrail import InputError
from planrail.tools.adapters.mcp.configuration import McpConfiguration

ENTRY = {"s": {"command": "serve"}}


def read(content, name="mcp.json"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return McpConfiguration(name)


def fault(content):
    with pytest.raises(InputError) as raised:
        read(content)
    return str(raised.value)


def test_comments_and_trailing_commas_are_read_but_not_inside_text():
    text = '\ufeff// mine\n{"servers": {/* off */ "s": {"command": "a//b", "args": ["/* c */", ",]",],},},} // end'
    server = read(text).servers["s"]
    assert (server.command, server.args) == ("a//b", ["/* c */", ",]"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('// 北京北京北京\n{"servers":\n {"s": {"command": "C:\\Users"}}\n\n}', "mcp.json:3 is not valid JSON"),
        ('{"servers": {"s": {"command": "a"}, "s": {"command": "b"}}}', 'the key "s" twice'),
        ("", "has neither"),
        ("[" * 100_000, "mcp.json"),
        ({"theme": "dark"}, 'neither "mcpServers" nor "servers"'),
        ({"servers": []}, '"servers" must be an object'),
        ({"servers": {"s": "serve"}}, 'server "s" must be an object'),
        ({"servers": {"s": {"command": "a", "args": "-y"}}}, 'server "s": args must be a list'),
        ({"servers": {"s": {"command": "a", "envFile": "absent.env"}}}, "absent.env"),
    ],
    ids=range(9),
)
def test_a_fault_is_named(content, cause):
    assert cause in fault(content)


@pytest.mark.parametrize(
    "document",
    [
        {"mcpServers": ENTRY, "globalShortcut": ""},
        {"servers": ENTRY, "inputs": []},
        {"editor.tabSize": 2, "mcp": {"servers": ENTRY}},
        {"folders": [], "settings": {"mcp": {"servers": ENTRY}}},
        {"customizations": {"vscode": {"mcp": {"servers": ENTRY}}}},
        ENTRY,
    ],
)
def test_servers_are_found_where_each_client_puts_them(document):
    assert read(document).servers["s"].command == "serve"


def test_claude_codes_own_file_gives_the_users_servers_and_those_of_this_folder():
    own = {"mcpServers": {"s": {"command": "own"}}, "disabledMcpServers": ["off"]}
    projects = {os.getcwd(): own, "/elsewhere": {"mcpServers": {"far": {"command": "far"}}}}
    shared = {name: {"command": "shared"} for name in ("s", "t", "off")}
    servers = read({"mcpServers": shared, "projects": projects}, ".claude.json").servers
    assert {name: server.command for name, server in servers.items()} == {"s": "own", "t": "shared"}


def test_entries_that_are_off_are_not_read_and_those_that_cannot_be_used_are_reported(caplog):
    entries = {
        "off": {"disabled": True, "args": 3},
        "also": {"enabled": False, "command": "${input:absent}"},
        "boxed": {"command": "serve", "sandboxEnabled": True},
        "socket": {"url": "unix:///run/s.sock"},
    }
    assert list(read({"servers": entries | ENTRY}).servers) == ["s"]
    assert '"boxed" is left out. It asks for a sandbox' in caplog.text and '"socket" is left out' in caplog.text


@pytest.mark.parametrize("name", ["shop/.vscode/mcp.json", "shop/.cursor/mcp.json", "shop/.mcp.json"])
def test_a_projects_variables_and_paths_start_from_its_folder(name, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    args = ["${workspaceFolder}${/}a", "${workspaceFolderBasename}", "${userHome}", "${CLAUDE_PROJECT_DIR:-.}", 80]
    entries = {"s": {"command": "~/serve", "args": args}, "t": {"command": "serve", "cwd": "${NOT_SET:-${NOR:-api}}"}}
    servers, shop = read({"servers": entries}, name).servers, os.path.abspath("shop")
    assert servers["s"].args == [f"{shop}/a", "shop", "/home/ann", shop, "80"]
    assert (servers["s"].command, servers["s"].cwd, servers["t"].cwd) == ("/home/ann/serve", shop, f"{shop}/api")


def test_a_users_own_file_is_for_the_current_folder(monkeypatch):
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    server = read({"mcpServers": {"s": {"command": "${workspaceFolder}"}}}, "home/.cursor/mcp.json").servers["s"]
    assert (server.command, server.cwd) == (os.getcwd(), None)


def test_an_input_comes_from_the_environment_or_its_default_and_a_password_is_secret(monkeypatch):
    inputs = [{"id": "shop-pin", "password": True}, {"id": "region", "default": "north"}]
    document = {"inputs": inputs, "servers": {"s": {"command": "a", "args": ["${input:shop-pin}", "${input:region}"]}}}
    assert "Export PLANRAIL_INPUT_SHOP_PIN" in fault(document)
    monkeypatch.setenv("PLANRAIL_INPUT_SHOP_PIN", "12${34}56")
    found = read(document)
    assert (found.servers["s"].args, [*found.secrets.values()]) == (["12${34}56", "north"], ["12${34}56"])


@pytest.mark.parametrize("text", ["${command:pick}", "${config:a.b}", "${file}", "${env:NOT_SET}", "${}", "${OPEN"])
def test_an_unknown_variable_is_an_error_wherever_it_stands(text):
    url = "https://shop.example/"
    for entry in (
        {"command": text},
        {"command": "a", "args": [text]},
        {"command": "a", "env": {"A": text}},
        {"url": url + text},
        {"url": url, "headers": {"A": text}},
        {"url": url, "auth": {"CLIENT_ID": text}},
    ):
        assert text.replace("env:", "").replace("OPEN", "") in fault({"servers": {"s": entry}})


def test_an_env_file_lies_under_env_and_its_secrets_are_noted():
    Path(".env").write_text('\ufeff# mine\r\nexport API_KEY="two words"\r\nA=file\r\nB=file\r\nC=${A} # as written\r\n')
    env = {"A": 1.5, "B": None, "D": True}
    found = read({"servers": {"s": {"command": "a", "envFile": "${workspaceFolder}/.env", "env": env}}})
    assert found.servers["s"].env == {"API_KEY": "two words", "A": "1.5", "B": None, "C": "${A}", "D": "true"}
    assert found.secrets == {"s.API_KEY": "two words"}


def test_cursors_client_and_a_key_in_the_url_are_read():
    auth = {"CLIENT_ID": "shop", "CLIENT_SECRET": "open-sesame", "scopes": ["read"]}
    found = read({"mcpServers": {"s": {"url": "https://shop.example/mcp?api_key=abcdefgh&v=1", "auth": auth}}})
    oauth = found.servers["s"].oauth
    assert (oauth.client_id, oauth.scopes, oauth.callback_port) == ("shop", ["read"], 8787)
    assert set(found.secrets.values()) == {"open-sesame", "abcdefgh"}

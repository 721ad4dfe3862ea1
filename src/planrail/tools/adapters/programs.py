"""Command-line programs as tools. An argument is always one word of an argument list; no shell is involved."""

import contextlib
import errno
import os
import re
import signal
import sys
from typing import Any, Literal

from pydantic import Field, field_validator

from planrail import values
from planrail.errors import InputError, ToolFailed
from planrail.plans.document import Name
from planrail.plans.facts import fill_placeholders, placeholders
from planrail.text import brief, shorten
from planrail.tools.options import Options, require_parameters
from planrail.tools.tool import Tool

MAX_OUTPUT_BYTES = 16 * 2**20

_RESULT = {
    "type": "object",
    "properties": {"stdout": {"type": "string"}, "stderr": {"type": "string"}, "exit_code": {"type": "integer"}},
    "required": ["stdout", "stderr", "exit_code"],
}
_OPEN, _CLOSE = "\0(", "\0)"  # stand in for {{ and }}; no argument can hold a NUL
_BRACES = re.compile(r"\{\{|\}\}|\{[^{}]*\}")


class Program(Options):
    command: list[Name] = Field(min_length=1)
    parameters: dict[str, dict[str, Any]] = Field(default_factory=dict)
    stdin: str | None = None
    cwd: str | None = None
    env: dict[str, Name] = Field(default_factory=dict)
    output: Literal["text", "json"] = "text"
    ok_exit_codes: list[int] = Field(default_factory=lambda: [0])
    clean_exit_codes: list[int] = Field(default_factory=list)

    @field_validator("command", mode="before")
    @classmethod
    def _not_a_shell_line(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError('A command is a list of words, never a shell line. Write [git, log, "{branch}"].')
        return command


def program_tool(name: str, program: Program, folder: str) -> Tool[..., Any]:
    """Makes a tool of a program. `folder` is where its `cwd`, or a relative path to it, starts from."""
    first, *words = [_hide_braces(word) for word in program.command]
    stdin = None if program.stdin is None else _hide_braces(program.stdin)
    if placeholders(first):
        raise InputError(f'Program "{name}": its first word is a parameter.', "Name the program itself.")
    if sys.platform == "win32" and first.lower().rstrip(". ").endswith((".bat", ".cmd")):
        raise InputError(
            f'Program "{name}": Windows runs {first} in a shell, which would take arguments for commands.',
            "Name the program that the script starts.",
        )
    executable = os.path.join(folder, _fill(first, {})) if os.path.dirname(first) else _fill(first, {})
    # A placeholder needs no declaration: it is text unless `parameters` says otherwise.
    named = [placeholder for pattern in (*words, stdin or "") for placeholder in placeholders(pattern)]
    if odd := [placeholder for placeholder in named if not placeholder.isidentifier()]:
        raise InputError(f'Program "{name}": {{{odd[0]}}} is not a parameter.', "Write {{ and }} for literal braces.")
    properties = {placeholder: {"type": "string"} for placeholder in named} | program.parameters
    parameters = {
        "type": "object",
        "properties": properties,
        "required": [key for key, schema in properties.items() if "default" not in schema],
        "additionalProperties": False,
    }

    async def call(**arguments: Any) -> Any:
        left_out = any(stdin == f"{{{key}}}" and arguments.get(key) is None for key in properties)
        text = "" if stdin is None or left_out else _fill(stdin, arguments)
        cwd = None if program.cwd is None else os.path.join(folder, program.cwd)
        return await _run([executable, *_argument_list(words, arguments)], text, cwd, program)

    options = {"name": name, "returns": _RESULT if program.output == "text" else {}, **program.given()}
    made = Tool.from_schema(call, parameters, **options)
    for word in words:
        require_parameters(word, made.spec)
    return made


def _hide_braces(pattern: str) -> str:
    """Hides literal braces from left to right, so that {{"n": {n}}} is a placeholder between two braces."""
    return _BRACES.sub(lambda match: {"{{": _OPEN, "}}": _CLOSE}.get(match[0], match[0]), pattern)


def _fill(pattern: str, arguments: dict[str, Any]) -> str:
    if any("\0" in values.as_text(arguments.get(placeholder)) for placeholder in placeholders(pattern)):
        raise ToolFailed("An argument holds a NUL character, which a program cannot be given.")
    text: str = fill_placeholders(pattern, arguments)
    return text.replace(_OPEN, "{").replace(_CLOSE, "}")


def _argument_list(words: list[str], arguments: dict[str, Any]) -> list[str]:
    built: list[str] = []
    options_ended = False
    for word in words:
        names = placeholders(word)
        if any(arguments.get(name) is None for name in names):
            continue
        spreads = names and word == f"{{{names[0]}}}" and isinstance(arguments[names[0]], list)
        bindings = [{names[0]: item} for item in arguments[names[0]]] if spreads else [arguments]
        for given in bindings:
            text = _fill(word, given)
            if text.startswith("-") and not word.startswith("-") and not options_ended:
                raise ToolFailed(
                    f'"{shorten(text, 40)}" would be read as an option. '
                    f'In the command, put "--" before {word}, or join it to its option: --name={word}.'
                )
            built.append(text)
        options_ended |= word == "--"
    return built


async def _run(words: list[str], stdin: str, cwd: str | None, program: Program) -> Any:
    import asyncio

    pipe = asyncio.subprocess.PIPE
    name = os.path.basename(words[0])
    if cwd is not None and not os.path.isdir(cwd):
        raise ToolFailed(f"Cannot start {name}: there is no folder {cwd}. Check its cwd.")
    try:
        process = await asyncio.create_subprocess_exec(
            *words, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=os.environ | program.env, start_new_session=True
        )
    except OSError as error:
        hint = (
            "Pass long text as stdin." if error.errno == errno.E2BIG else "Check that it is installed and executable."
        )
        raise ToolFailed(f"Cannot start {words[0]}: {error.strerror}. {hint}") from None
    assert process.stdin and process.stdout and process.stderr
    readers = [asyncio.create_task(_read(stream)) for stream in (process.stdout, process.stderr)]
    try:
        process.stdin.write(stdin.encode())
        process.stdin.close()
        stdout, stderr = await asyncio.gather(*readers)
        code = await process.wait()
    except BaseException:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)  # the whole group, so that its children stop too
        for reader in readers:
            reader.cancel()
        await asyncio.gather(*readers, return_exceptions=True)
        with contextlib.suppress(TimeoutError):  # a daemon that left the group may hold the pipes open
            await asyncio.wait_for(process.communicate(), 1)
        raise
    if code not in program.ok_exit_codes:
        ending = f"exited with {code}" if code >= 0 else f"was killed by signal {-code}"
        output_text = stderr.strip() or stdout.strip()  # whole, since the runtime hides secrets in it before it cuts it
        message = f"{name} {ending}: {output_text}" if output_text else f"{name} {ending}"
        raise ToolFailed(message) if code in program.clean_exit_codes else ChildProcessError(message)
    if program.output == "text":
        return {"stdout": stdout, "stderr": stderr, "exit_code": code}
    try:
        return values.loads(stdout)
    except ValueError as error:
        raise ChildProcessError(f"{name} did not print JSON ({error}): {brief(stdout)}") from None


async def _read(stream: Any) -> str:
    data = bytearray()
    while chunk := await stream.read(2**16):
        data += chunk
        if len(data) > MAX_OUTPUT_BYTES:
            raise ChildProcessError(f"The program printed more than {MAX_OUTPUT_BYTES // 2**20} MB, and was stopped.")
    return data.decode(errors="replace")

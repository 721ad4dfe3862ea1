"""Command-line programs as tools. An argument is always one word of an argument list; no shell is involved."""

import contextlib
import os
import signal
from typing import Any, Literal

from pydantic import Field, field_validator

from planrail import values
from planrail.errors import InputError, ToolFailed
from planrail.plans.document import Name
from planrail.plans.facts import fill_holes, holes
from planrail.text import shorten
from planrail.tools.options import Options, require_parameters
from planrail.tools.tool import Tool

MAX_OUTPUT_BYTES = 16 * 2**20

_RESULT = {
    "type": "object",
    "properties": {"stdout": {"type": "string"}, "stderr": {"type": "string"}, "exit_code": {"type": "integer"}},
    "required": ["stdout", "stderr", "exit_code"],
}
_OPEN, _CLOSE = "\0(", "\0)"  # stand in for {{ and }}; no argument can hold a NUL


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
    """`folder` is where the program's `cwd`, or a relative path to it, starts from."""
    words = [_hide_braces(word) for word in program.command]
    stdin = None if program.stdin is None else _hide_braces(program.stdin)
    if holes(words[0]):
        raise InputError(f'Program "{name}": its first word is a parameter.', "Name the program itself.")
    if os.sep in words[0]:
        words[0] = os.path.join(folder, words[0])
    # A hole needs no declaration: it is text unless `parameters` says otherwise.
    named = [hole for pattern in (*words, stdin or "") for hole in holes(pattern)]
    if odd := [hole for hole in named if not hole.isidentifier()]:
        raise InputError(f'Program "{name}": {{{odd[0]}}} is not a parameter.', "Write {{ and }} for literal braces.")
    properties = {hole: {"type": "string"} for hole in named} | program.parameters
    parameters = {
        "type": "object",
        "properties": properties,
        "required": [key for key, schema in properties.items() if "default" not in schema],
        "additionalProperties": False,
    }

    async def call(**arguments: Any) -> Any:
        text = None if stdin is None else _fill(stdin, arguments)
        cwd = None if program.cwd is None else os.path.join(folder, program.cwd)
        return await _run(_argument_list(words, arguments), text, cwd, program)

    options = {"name": name, "returns": _RESULT if program.output == "text" else {}, **program.given()}
    made = Tool.from_schema(call, parameters, **options)
    for word in words:
        require_parameters(word, made.spec)
    return made


def _hide_braces(pattern: str) -> str:
    return pattern.replace("{{", _OPEN).replace("}}", _CLOSE)


def _fill(pattern: str, arguments: dict[str, Any]) -> str:
    if any("\0" in values.as_text(arguments.get(hole)) for hole in holes(pattern)):
        raise ToolFailed("An argument holds a NUL character, which a program cannot be given.")
    text: str = fill_holes(pattern, arguments)
    return text.replace(_OPEN, "{").replace(_CLOSE, "}")


def _argument_list(words: list[str], arguments: dict[str, Any]) -> list[str]:
    built: list[str] = []
    options_ended = False
    for word in words:
        names = holes(word)
        if any(arguments.get(name) is None for name in names):
            continue
        spread = names and word == f"{{{names[0]}}}" and isinstance(arguments[names[0]], list)
        for given in [{names[0]: item} for item in arguments[names[0]]] if spread else [arguments]:
            text = _fill(word, given)
            if text.startswith("-") and not word.startswith("-") and not options_ended:
                raise ToolFailed(
                    f'"{shorten(text, 40)}" would be read as an option. Put "--" before {word} in the command.'
                )
            built.append(text)
        options_ended |= word == "--"
    return built


async def _run(words: list[str], stdin: str | None, cwd: str | None, program: Program) -> Any:
    import asyncio

    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *words, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=os.environ | program.env, start_new_session=True
        )
    except OSError as error:
        raise ToolFailed(f"Cannot start {words[0]}: {error.strerror}. Check that it is installed.") from None
    assert process.stdin and process.stdout and process.stderr
    try:
        process.stdin.write((stdin or "").encode())
        process.stdin.close()
        stdout, stderr = await asyncio.gather(_read(process.stdout), _read(process.stderr))
        code = await process.wait()
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # the whole group, so that its children stop too
        await process.communicate()
        raise
    if code not in program.ok_exit_codes:
        message = f"{os.path.basename(words[0])} exited with {code}: {(stderr or stdout).strip()[-2000:]}"
        raise ToolFailed(message) if code in program.clean_exit_codes else ChildProcessError(message)
    return values.loads(stdout) if program.output == "json" else {"stdout": stdout, "stderr": stderr, "exit_code": code}


async def _read(stream: Any) -> str:
    data = bytearray()
    while chunk := await stream.read(2**16):
        data += chunk
        if len(data) > MAX_OUTPUT_BYTES:
            raise ChildProcessError(f"The program printed more than {MAX_OUTPUT_BYTES // 2**20} MB, and was stopped.")
    return data.decode(errors="replace")

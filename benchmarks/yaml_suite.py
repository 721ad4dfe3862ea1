"""Reads each case of the YAML test suite, and says which are read rightly, misread or refused, and why.

python benchmarks/yaml_suite.py PATH [--time FILE]

PATH is a checkout of the `data` branch of yaml/yaml-test-suite. Cases that have no JSON form are left out.
"""

import argparse
import json
import re
import sys
import time
from collections import defaultdict
from pathlib import Path

from planrail import InputError
from planrail.documents.files import read_document

# What a refusal says, and the reason that this stands for.
REASONS = {
    "a second document": "several documents in a file",
    "the tag": "a tag outside the core schema",
    "a key must be text": "a key that is not text",
    "An anchor's name": "a sign or a non-ASCII letter in an anchor's name",
    "Indent with spaces": "a tab in the indentation",
    "starts with %": "a line that starts with % and is no known directive",
    "A line of ...": "a line of ... with no document before it, or a bare one after it",
    "Indent the lines": "a block of text at the top level that is not indented",
    "on the same line": "a key inside { } that spans lines, or whose colon is on a later one",
}


def documents_in(text):
    found, decoder = [], json.JSONDecoder()
    while text := text.lstrip():
        value, end = decoder.raw_decode(text)
        found.append(value)
        text = text[end:]
    return found


def outcome(case):
    is_valid = not (case / "error").exists()
    try:
        value = read_document(case / "in.yaml").value
    except InputError as error:
        if not is_valid:
            return "invalid, refused"
        reason = next((reason for words, reason in REASONS.items() if words in str(error)), None)
        return f"valid, refused: {reason}" if reason else "valid, REFUSED FOR NO STATED REASON"
    if not is_valid:
        return "invalid, read"
    # An empty document beside the real one is ignored.
    expected = [it for it in documents_in((case / "in.json").read_text("utf-8")) if it is not None] or [None]
    return "valid, read rightly" if [value] == expected else "valid, MISREAD"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--time", type=Path, metavar="FILE", help="also time the reading of this large file")
    options = parser.parse_args()
    outcomes = defaultdict(list)
    for file in sorted(options.path.rglob("in.yaml")):
        name = file.parent.relative_to(options.path).as_posix()
        if re.fullmatch(r"[0-9A-Z]{4}(/\d+)?", name) and any(
            file.with_name(it).exists() for it in ("in.json", "error")
        ):
            outcomes[outcome(file.parent)].append(name)
    if not outcomes:
        parser.error(f"{options.path} holds no cases. Check out the suite's data branch.")
    for kind, names in sorted(outcomes.items()):
        print(f"{len(names):4} {kind}", *(names if len(names) < 30 else []))
    if options.time:
        import resource

        began = time.process_time()
        read_document(options.time)
        seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"{seconds:.2f} s of CPU, {peak / (2**20 if sys.platform == 'darwin' else 2**10):.0f} MB at the peak")
    return any(kind.endswith(("MISREAD", "REASON")) for kind in outcomes)


if __name__ == "__main__":
    sys.exit(main())

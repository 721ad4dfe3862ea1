import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planrail import InputError, Plan
from planrail.documents.files import MAX_FILE_BYTES, read_document
from planrail.documents.yaml12 import dump_yaml, parse_yaml
from planrail.plans.document import plan_schema
from planrail.tools.schemas import Schema

YAML = "goal: 发布\nsteps:\n  - id: a\n    tool: echo\n    arguments:\n      value: |\n        one\n        two\n"
VALUE = {"goal": "发布", "steps": [{"id": "a", "tool": "echo", "arguments": {"value": "one\ntwo\n"}}]}


def read(content, name="file.yaml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_document(name).value


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.yaml", YAML), ("a.json", json.dumps(VALUE, indent="\t", ensure_ascii=False))]
)
def test_a_file_reads_the_same_however_it_was_saved(name, text, encoding, newline):
    assert read(text.replace("\n", newline).encode(encoding), name) == VALUE


def test_yaml_is_version_1_2():
    text = "[NO, on, 12:30, 2026-01-02, 1_000, 0o17, 0x1F, 1e3, ~, True, '1', !!str 2, a\u2028b]"
    assert read(text) == ["NO", "on", "12:30", "2026-01-02", "1_000", 15, 31, 1000.0, None, True, "1", "2", "a\u2028b"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: [?x, why?, :y, a ?b, {?k: :v}]", {"a": ["?x", "why?", ":y", "a ?b", {"?k": ":v"}]}),
        ('a: {? k : v, "j" :w, "i"::x}', {"a": {"k": "v", "j": "w", "i": ":x"}}),
        ("a:\n  - b: |-\n      \tx\n      y\n  - >\n\n   \tx\n   y\n   z\n", {"a": [{"b": "\tx\ny"}, "\n\tx\ny z\n"]}),
        ("a: |\n  cat |\n  \tsort\nb: | # c\n \tx\n", {"a": "cat |\n\tsort\n", "b": "\tx\n"}),
        ("a: |+\n  x\n  ", {"a": "x\n\n"}),
        ("a: &k 1.10\n*k : x\n&k b: y\nc: *k", {"a": 1.1, "1.10": "x", "b": "y", "c": "b"}),
        ("a: [\n  x,\n]\n200: y", {"a": ["x"], "200": "y"}),
    ],
)
def test_what_yaml_1_1_scans_differently_is_read_as_1_2(text, expected):
    assert read(text) == expected


def test_anchors_and_merges_work():
    assert read("a: &x {k: 1, j: 2}\nb: {<<: *x, j: 3}\n---\n") == {"a": {"k": 1, "j": 2}, "b": {"k": 1, "j": 3}}


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.yaml", "a: 1\na: 2", 'a.yaml:2: the key "a" appears twice'),
        ("a.json", '{"a": 1, "a": 2}', 'the key "a" appears twice'),
        ("a.json", '{"a": 1,\n}', "is not valid JSON"),
        ("a.json", '{"a": NaN}', "JSON has no nan"),
        ("a.json", '"\\ud800"', "not valid Unicode"),
        ("a.yaml", "a: .inf", "not a finite number"),
        ("a.yaml", "a: {x: ${b.c}}", "Put quotes round a reference"),
        ("a.yaml", "a:\n\tb: 1", "Indent with spaces"),
        ("a.yaml", "a: 1\n---\nb: 2", "a second document"),
        ("a.yaml", "a: !!python/object:os.system x", "is not supported"),
        ("a.yaml", "a: &a [*a]", "no finished anchor"),
        ("a.yaml", "a: &db:main x", "An anchor's name may hold only"),
        ("a.yaml", "a: {b\n  : c}", "on the same line"),
        ("a.yaml", "a:\n-\tb", "Indent with spaces"),
        ("a.yaml", "%YAML 1.4\n---\na: b", "must be %YAML 1.1"),
        ("a.yaml", "a: 1\n...\nb: 2", "A line of ..."),
        ("a.yaml", "a:\n\xa0\xa0b: 1", "no-break spaces"),
        ("a.yaml", "a: {b:\xa01}", "no-break spaces"),
        ("a.yaml", BOMB, "aliases expand past the limit"),
        ("a.yaml", "a: " + "[" * 5000, "nested more than 100 deep"),
        ("a.json", "[" * 500_000, "nested more than 100 deep"),
        ("a.yaml", "a: 1\nb: café".encode("latin-1"), "a.yaml:2 is not UTF-8"),
        ("a.yaml", b" " * (MAX_FILE_BYTES + 1), "larger than the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(name, content, expected):
    with pytest.raises(InputError) as raised:
        read(content, name)
    assert expected in str(raised.value)


TRICKY = st.sampled_from(
    ["1e3", "0o7", "NO", "~", "<<", "1.", "${a}", "a\x85b", " x", "12:30", ".5", "?a", ", :a", "|\n \tx"]
)
TEXT = TRICKY | st.text(st.characters(codec="utf-8", max_codepoint=0x2FFFF), max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
)


@given(JSON)
def test_saved_yaml_reads_back_equal(value):
    assert parse_yaml(dump_yaml({"value": value}), "x") == {"value": value}


def test_an_unknown_field_suggests_the_nearest_and_gives_its_line():
    Path("p.yaml").write_text("goal: g\nsteps:\n  - id: a\n    tool: t\n    depend_on: [b]\n")
    with pytest.raises(InputError, match=r'p.yaml:5: Unknown field "depend_on". Did you mean "depends_on"\?'):
        Plan.load("p.yaml")
    with pytest.raises(ValueError, match='Did you mean "steps"'):
        Plan.model_validate({"goal": "g", "steps": [], "stepz": []})


@pytest.mark.parametrize("name", ["p.yaml", "p.json"])
def test_a_plan_survives_saving(name):
    step = {"id": "a", "tool": "t", "arguments": {"x": "${inputs.n}", "none": None}, "poll": {"every": 1, "for": 2}}
    plan = Plan.model_validate({"goal": "g", "inputs": {"n": None}, "steps": [step]})
    plan.save(name)
    assert Plan.load(name) == plan


def test_the_published_schema_is_current_and_accepts_the_examples():
    root = Path(__file__).parents[2]
    assert json.loads((root / "docs/plan.schema.json").read_text()) == plan_schema()
    schema = Schema.of(plan_schema())
    plans = [path for path in root.glob("examples/*/*.yaml") if path.stem not in ("planrail", "maintenance")]
    assert plans and [schema.complaint(read_document(path).value) for path in plans] == [None] * len(plans)
    assert "depend_on" in schema.complaint({"steps": [{"id": "a", "depend_on": []}]})

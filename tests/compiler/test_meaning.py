"""Corners of Python's meaning, each held to what CPython does. The tools are those of `programs.tools`."""

import textwrap

import pytest
from programs.comparing import compare
from programs.forms import HEADER


def verdict_on(body):
    head = "def plan(int0: int, ints0: list[int], str0: str):\n"
    helper = "def grown(ints0):\n    ints0.append(1)\n    return ints0\n"
    return compare(HEADER + helper * ("grown" in body) + head + textwrap.indent(textwrap.dedent(body), "    "))


AGREE = {
    "except Exception round code with no call": """
        try:
            int0 = int(str0)
        except Exception:
            int0 = -1
        return int0
    """,
    "a handler sees a change made before the failure": """
        try:
            x = ints0.pop() // 0
        except ZeroDivisionError:
            save(ints0)
    """,
    "a handler sees a helper's change": """
        def add(xs):
            xs.append(1)
            raise ValueError
        try:
            add(ints0)
        except ValueError:
            save(ints0)
    """,
    "a handler sees the first of two assignments": """
        try:
            int0, ints0[9] = 1, 2
        except IndexError:
            save(int0)
    """,
    "an exception has no value after its handler": """
        try:
            count(1) // 0
        except Exception as e:
            pass
        return str(e)
    """,
    "nor after a handler with no call": """
        e = 1
        try:
            1 // 0
        except Exception as e:
            pass
        return e
    """,
    "an unbound variable fails before a later write": """
        if count(1) > 100:
            x = 1
        return [x, save(1)]
    """,
    "an unbound total fails before the write that adds to it": """
        if count(1) > 100:
            x = 1
        x += save(1)
    """,
    "a helper's variable does not last to its next call": """
        def pick(has_one):
            if has_one:
                y = 1
            return y + count(1)
        for has_one in [True, False]:
            save(pick(has_one))
    """,
    "a helper in an argument adds to a list": """
        def add(xs):
            xs += [1]
            return 1
        return [len(ints0), save(add(ints0)), len(ints0)]
    """,
    "a generator reads the list that it extends": """
        seen = []
        seen.extend(x for x in [1, 1, 2] if x not in seen)
        return seen
    """,
    "a set fails at its first bad item": "return set([save(x)] for x in ints0)",
    "a float and a Decimal fail in the first round": """
        total = 0.0
        for x in ints0:
            save(x)
            total += fetch(x).price
    """,
    "a strict zip fails after its rounds": """
        for a, b in zip(ints0, [1], strict=True):
            save(a)
    """,
    "a call gives the key that is assigned": """
        found = {}
        found[send('key')] = save(1)
        found[label(1)] = 1
        found[label(1)] += save(2)
        del found[label(1)]
        return found
    """,
    "what a pattern or a sum gives can be changed": """
        words, named, joined = re.findall('a', str0), WORD.search('a').groupdict(), sum([[1]], start=[])
        save(1)
        words.append('b')
        named['a'] = 1
        joined.append(2)
        return words, named, joined
    """,
    "a list of no declared type grows in place": """
        parts = details(1)['parts']
        parts *= 2
        return parts
    """,
    "a branch that returns shares nothing with what follows": """
        if count(1) > 100:
            same = ints0
            return same
        same = [1]
        ints0.append(save(1))
        return same
    """,
    "a list inside a result is changed": """
        item = fetch(1)
        item.tags.append('a')
        item.tags.append(label(1))
        return item
    """,
    "a helper that makes calls fills its caller's list": """
        def add(xs, n):
            xs.append(save(n))
        for n in range(2):
            add(ints0, n)
        return ints0
    """,
    "a variable has a name that the compiler uses": """
        _index = [7]
        for x in ints0:
            _index.append(save(_index))
        return _index
    """,
    "a round that returns had added to a list": """
        for x in [1, 2]:
            ints0.append(count(x) + 1)
            return 0
        return ints0
    """,
    "a helper's own list has the name of the loop's": """
        for x in [1, 2]:
            save(grown(ints0))
    """,
    "a log line never fails": """
        logging.info('%d and %s', 'a')
        print(fetch(1), WORD)
        save(1)
    """,
    "count() goes down": """
        for n in itertools.count(3, -2):
            if save(n) > 100 or n < 0:
                return n
    """,
}
REFUSED = {
    "both changes and calls": "int0 += (int0 := 5) + count(1)",
    "not in the parameters' order": "def less(a, b): return a - b\nreturn less(b=ints0.pop(), a=ints0.pop())",
    "reads a variable": "LIMIT = 1\ndef get(n=LIMIT): return n\nreturn get()",
    "reads what it is being added to": "ints0.extend(save(len(ints0)) for x in range(3))",
    "shares a value": "try:\n    return ints0\nfinally:\n    ints0.append(1)",
    "is going through": "for x in itertools.chain(ints0, [1]):\n    save(x)\n    ints0.clear()",
}


@pytest.mark.parametrize("name", AGREE)
def test_the_plan_does_what_cpython_does(name):
    verdict = verdict_on(AGREE[name])
    assert verdict.kind in ("returned", "raised"), verdict.detail


@pytest.mark.parametrize("reason", REFUSED)
def test_what_a_plan_would_do_otherwise_is_refused(reason):
    verdict = verdict_on(REFUSED[reason])
    assert verdict.kind == "refused" and reason in verdict.reason

"""The forms that programs are drawn from, by the kind of value that each gives.

In a form, `$int` is any expression of that kind and `&int` a variable that has a value. `@int` is the form's own
variable, and `$$int` an expression that may read it. Forms are parted by ` ; ` or a line's end.
"""


def parted(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(" ; ")]


def _by_kind(**texts):
    return {kind: parted(text) for kind, text in texts.items()}


HEADER = """\
import enum, itertools, json, logging, math, re, statistics
from collections import Counter, defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, ROUND_HALF_UP
from planrail import ToolFailed
class Color(enum.Enum):
    RED = 'red'
    GREEN = 'green'
    BLUE = 'blue'
LIMIT = 3
NAMES = ['b', 'a']
WORD = re.compile('(?P<head>[a-z])([a-z]*)', re.I)
"""

LEAVES = _by_kind(
    int="0 ; 1 ; 2 ; 3 ; 5 ; (-1) ; (-4) ; 10 ; LIMIT",
    float="0.0 ; 0.1 ; 2.5 ; (-1.5) ; 1.0 ; 1e3",
    str="'' ; 'a' ; 'b' ; 'Ab c' ; '12' ; 'x,y' ; 'é' ; '${a}' ; 'py: 1'",
    bool="True ; False",
    ints="[] ; [1, 2] ; [3, 0, -1] ; [2, 2, 5] ; [4]",
    strs="[] ; ['a', 'b'] ; ['x', '', 'x'] ; NAMES",
    dict="{} ; {'a': 1} ; {'b': 2, 'a': 0}",
    table="{} ; {1: 'a', 2: 'b'}",
    set="set() ; {1, 2} ; {0}",
    pair="(1, 'a') ; (0, '')",
    maybe="None ; 0 ; 4",
    grid="[] ; [[1], [2, 3]] ; [[], [0]]",
    groups="{} ; {'a': [1]} ; defaultdict(list)",
    counter="Counter() ; defaultdict(int)",
    row="{'id': 1, 'name': 'n', 'parts': [1]}",
    item="fetch(1) ; fetch(2)",
    items="search(1).entries ; search(page=0).entries",
    time="datetime(2030, 2, 1, tzinfo=UTC)",
    money="Decimal('1.50') ; Decimal(0)",
    color="Color.RED ; Color.BLUE",
)

PURE = _by_kind(
    int="""
    ($int + $int) ; ($int - $int) ; ($int * 3) ; ($int // 2) ; ($int % -3) ; (-$int) ; abs($int) ; ($int % 4) ** 2
    len($ints) ; len($str) ; len($dict) ; len($set) ; len($items) ; sum($ints) ; sum($set) ; sum($dict.values())
    min($int, $int) ; max($ints, default=$int) ; round($float) ; int($float) ; int($bool) ; math.ceil($float)
    $item.number ; $row['id'] ; $pair[0] ; $dict.get($str, $int) ; ($maybe or $int) ; ($int and $int) ; $time.day
    $str.find($str) ; $str.count('a') ; $ints.count($int) ; ($time - $time).days ; divmod($int, 3)[1] ; ($int & 6)
    sum($$int for @int in $ints) ; sum(1 for @item in $items if $$test) ; ($ints + [$int])[-1] ; $counter[$str]
    next(($$int for @int in $ints if $$test), 0) ; max(($$int for @str in $strs), default=0) ; int($money)
    max($ints + [0], key=lambda @int: -@int) ; sum(map(len, $grid)) ; ($bool + 1) ; $row.get('none', $int)
    len(re.findall('[0-9]', $str)) ; sum(found.end() for found in WORD.finditer($str))
    """,
    float="""
    ($int / 4) ; ($float + $float) ; ($float - $int) ; ($float * 1.5) ; ($float // 2) ; ($float % 1.5) ; float($int)
    round($float, 1) ; $item.weight ; float($money) ; abs($float) ; ($time - $time).total_seconds() ; max($float, $int)
    sum($$float for @int in $ints) ; math.sqrt(abs($float)) ; 2 ** -($int % 3) ; statistics.mean($ints + [1])
    """,
    str="""
    ($str + $str) ; $str.upper() ; $str.strip() ; $str.title() ; $str[1:] ; $str[::-1] ; $str[:$int] ; ($str * 2)
    $str.replace('a', $str) ; '-'.join($strs) ; str($int) ; str($float) ; str($ints) ; repr($str) ; str($pair)
    f"{ $int } of { $str }" ; f"{ $float :.2f}|{ $int :>4}" ; f"{ $str !r:^9}" ; f"{ $maybe }{ $bool }{ $dict }"
    f"{ $money :.1f} { $time :%d %b} { $color }" ; f"{ $int :+,d} { $float :.0%} { $money }" ; f"{ $time }"
    '{} and {}'.format($int, $str) ; ('%s: %03d' % ($str, $int)) ; $item.title ; $row['name'] ; $pair[1]
    ($item.owner or $str) ; $color.value ; $color.name ; $time.isoformat() ; $time.strftime('%Y-%m') ; $str.zfill(3)
    ', '.join($$str for @int in $ints) ; json.dumps($dict) ; $table.get($int, $str) ; $str.partition(',')[2]
    min($strs, key=len, default='') ; str($time.date()) ; $str.removeprefix('a') ; str($table)
    re.sub('[aeiou]+', '<>', $str) ; WORD.search($str + 'q')['head'] ; re.escape($str)
    """,
    bool="""
    ($int < $int) ; ($int == $int) ; ($int != $int) ; ($int >= $float) ; ($str <= $str) ; ($int <= $int < 4)
    ($int in $ints) ; ($str in $str) ; ($str not in $dict) ; ($int in $set) ; ($maybe is None) ; (not $test)
    ($bool and $bool) ; ($bool or $bool) ; bool($test) ; any($$test for @int in $ints) ; $str.isdigit()
    all($$test for @item in $items) ; $str.startswith($str) ; $item.done ; ($color == $color) ; ($time < $time)
    ($color is Color.RED) ; ($money > $int) ; ($ints == $ints) ; ($pair < $pair) ; ($set <= $set) ; ($item == $item)
    isinstance($maybe, int) ; ($int in $table) ; ($ints == tuple($ints)) ; ($color == 'red') ; ($item.owner is None)
    bool(re.fullmatch('-?[0-9]+', $str)) ; (WORD.match($str) is None)
    """,
    ints="""
    [$int, $int] ; [$int] ; ($ints + $ints)[:4] ; $ints[1:] ; $ints[::-1] ; $ints[-2:] ; $ints[:$int] ; sorted($ints)
    sorted($set) ; list(range($int % 4)) ; list(reversed($ints)) ; [$$int for @int in $ints] ; [*$ints, $int][-4:]
    [@int for @int in $ints if $$test] ; [$$int for @item in $items if $$test] ; $item.sizes ; $row['parts']
    [$$int for @ints in $grid for @int in @ints][:4] ; list($dict.values()) ; sorted($ints, key=abs, reverse=True)
    [$$int for @int, @str in enumerate($strs)] ; [$$int for @str, @int in $dict.items()] ; $ints.copy() ; list($table)
    ($ints or $ints) ; $groups.get($str, []) ; list(filter(None, $ints)) ; list($ints) ; ([0] * ($int % 3))
    list(itertools.chain.from_iterable($grid))[:4] ; [b - a for a, b in itertools.pairwise($ints)]
    """,
    strs="""
    [$str, $str] ; $str.split(',')[:4] ; $str.split()[:4] ; $item.tags ; sorted($strs) ; list($dict) ; $strs[:2]
    [$$str for @int in $ints] ; [$$str for @str in $strs if $$test] ; list(map(str, $ints)) ; sorted(set($strs))
    [$$str for @int, @str in zip($ints, $strs)] ; list(dict.fromkeys($strs)) ; [$$str for @item in $items]
    re.split('[ ,]', $str)[:4] ; list(WORD.search($str + 'q').groups())
    """,
    dict="""
    {$str: $int} ; {'a': $int, 'b': $int} ; {**$dict, $str: $int} ; ($dict | $dict) ; dict(zip($strs, $ints))
    {$$str: $$int for @int in $ints} ; {@str: $$int for @str, @int in $dict.items() if $$test} ; dict($counter)
    dict(Counter($strs).most_common(2)) ; dict($dict) ; dict(a=$int)
    """,
    table="{$int: $str} ; {@int: $$str for @int in $ints} ; dict(enumerate($strs)) ; dict([$pair])",
    set="set($ints) ; {$int, $int} ; ($set | $set) ; ($set & $set) ; ($set - $set) ; {$$int for @int in $ints}",
    pair="($int, $str) ; max($pair, $pair) ; tuple([$int, $str])",
    maybe="$dict.get($str) ; ($int if $test else None) ; next(iter($ints), None) ; ($maybe and $int)",
    grid="[$ints, $ints] ; [$$ints for @int in $ints] ; $grid[1:] ; list($groups.values()) ; sorted($grid)",
    groups="{$str: $ints} ; {@str: $$ints for @str in $strs}",
    counter="Counter($strs)",
    row="{'id': $int, 'name': $str, 'parts': $ints} ; {**$row, 'id': $int}",
    item="max($items, key=lambda @item: @item.price, default=$item) ; ($items + [$item])[0]",
    items="""
    [$item] ; [@item for @item in $items if $$test] ; sorted($items, key=lambda @item: (@item.due, @item.title))
    [$$item for @int in $ints] ; $items[:2] ; ($items + $items)[:3]
    """,
    time="$item.due ; ($time + timedelta(hours=$int)) ; max($time, $time) ; $time.replace(hour=0)",
    money="""
    $item.price ; ($money + $money) ; ($money * 3) ; ($money / 4) ; Decimal($int) ; round($money, 1)
    sum((@item.price for @item in $items), Decimal(0)) ; $money.quantize(Decimal('0.1'), rounding=ROUND_HALF_UP)
    """,
    color="$item.color ; Color('green')",
)

CALLS = _by_kind(
    int="count($int) ; count(extra=$int, n=$int) ; count($int, $int) ; save($any) ; save(value=$any)",
    str="label($int) ; label(n=$int) ; send($str) ; send(urgent=$bool, text=$str)",
    bool="exists($str)",
    ints="numbers($int)",
    dict="stock($int)",
    maybe="find($int) ; search($int).after",
    row="details($int)",
    item="fetch($int) ; fetch(n=$int) ; charge($money, $time, $color)",
    items="search($int).entries",
)

MAY_RAISE = _by_kind(
    int="""
    risky($int) ; risky($int) ; reserve($int) ; reserve($int) ; ($int // $int) ; $ints[$int] ; $dict[$str] ; int($str)
    max($ints) ; ($maybe + 1) ; $ints.index($int) ; next(@int for @int in $ints if $$test) ; $ints[-1]
    """,
    float="($int / $int) ; math.sqrt($float) ; float($str)",
    str="$str[$int] ; $strs[0] ; $table[$int] ; $item.owner.upper() ; WORD.match($str).group(2)",
    bool="($maybe > $int)",
    ints="$grid[0] ; $groups[$str]",
    item="$items[0] ; $items[-1]",
    money="($money / $int) ; Decimal($str)",
    color="Color($str)",
)

# Each changes a variable while the expression round it is being worked out.
CHANGING = _by_kind(
    int="(&int := $int) ; (&ints.pop() if $test else 0) ; &dict.pop($str, 0) ; &dict.setdefault($str, $int)",
    str="(&str := $str)",
    ints="(&ints := $ints) ; &groups.setdefault($str, [])",
)

STATEMENTS = parted("""
    save($any) ; save($any) ; save($any) ; send($str) ; keep($item) ; charge($money, $time, $color) ; count($int)
    &int += $int ; &int += $int ; &int -= $int ; &float += $float ; &str += $str ; &money += $money ; &int //= 2
    &ints.append($int) ; &ints.append($int) ; &strs.append($str) ; &items.append($item) ; &ints += $ints[:2]
    &ints.extend($ints[:2]) ; &ints.sort() ; &ints.reverse() ; &ints.insert($int, $int) ; &ints[:1] = $ints[:2]
    &dict[$str] = $int ; &dict[$str] = $int ; &dict.update($dict) ; &dict.pop($str, None) ; &table[$int] = $str
    &set.add($int) ; &set.discard($int) ; &set |= $set ; &counter[$str] += $int ; &grid.append(list($ints))
    &groups.setdefault($str, []).append($int) ; &row['id'] = $int ; &row['parts'].append($int) ; &item.number = $int
    &item.tags.append($str) ; &int, &str = $pair ; &int, &int = $int, $int ; &int = &int = $int ; &ints.clear()
    &row['id'] += $int ; &grid.append($ints) ; &int, *&ints = [$int] + $ints[:3]
    print($int, $str) ; logging.info('%s and %d', $ints, $int) ; $test and save($any)
    &ints.extend(@int for @int in $ints[:3] if @int not in &ints) ; &strs += re.findall('[a-c]', $str)[:2]
""")
STATEMENTS_THAT_MAY_RAISE = parted("""
    reserve($int) ; reserve($int) ; risky($int) ; &int = risky($int) ; &ints.append(risky($int)) ; &ints[$int] = $int
    &int += reserve($int) ; &dict[$str] += $int ; del &dict[$str] ; &ints.remove($int) ; &int, &int = $ints
    assert $test, $str ; assert $test ; &grid[0].append($int) ; &groups[$str].append($int) ; &int = $int // $int
""")
RAISES = parted("raise ValueError($str) ; raise ToolFailed($str) ; raise KeyError($int) ; raise RuntimeError")
CAUGHT = parted("""
    Exception ; Exception ; Exception ; ToolFailed ; ToolFailed ; ValueError ; LookupError ; ArithmeticError
    (KeyError, ValueError) ; (ToolFailed, TypeError, AssertionError) ; NameError
""")
USES_OF_A_GENERATOR = _by_kind(
    ints="list({}) ; sorted({}) ; [$$int for @int in {} if $$test] ; [*{}]",
    int="sum({}) ; max({}, default=0) ; next((@int for @int in {} if $$test), 0)",
    bool="any($$test for @int in {})",
)
# Names that a plan's expressions, or the compiler, have a use for.
AWKWARD_NAMES = parted(
    "item ; steps ; inputs ; result ; errors ; now ; copy ; load ; _result ; _part ; _total ; _index"
)
LOOPS = parted("""
    @int in $ints ; @int in $ints ; @int in range(3) ; @int in range($int % 4) ; @str in $strs ; @item in $items
    @item in $items ; @int, @str in enumerate($strs) ; @str, @int in $dict.items() ; @int, @str in zip($ints, $strs)
    @ints in $grid ; @str in $dict ; @int in sorted($set) ; @int, @str in [$pair, $pair] ; @int in reversed($ints)
    @int, @item in enumerate($items, 1) ; @str, @ints in $groups.items() ; @row in [$row, $row] ; @str in $str[:3]
    @int in ($$int for @int in $ints if $$test) ; @int in itertools.chain($ints, $ints[:1])
    @pair in $table.items() ; @int, @str in zip($ints[:2], $strs, strict=True) ; @int in ($int, $int)
""")

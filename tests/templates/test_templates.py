"""What Berth's Jinja prints, against what transformers' does."""

# ruff: noqa: E501

import json
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.templates.survey import Result, compare

DATA = {
    "messages": [],
    "s": ' Straße é\u2003O\'x "q" 😀\x1c\n',
    "d": {"b": 1, "A": [1.5, None, True], "items": {"é\t": "\x7f\u200b"}, "e": {}},
    "rows": [{"n": "b", "v": 2}, {"n": "A", "v": 1}, {"n": "a", "v": 2}, {"n": "c"}],
}
EXPRESSIONS = r"""
7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 2 ** 10, 2 ** -1, 7.5 // 2, -7.5 % 2, 1_000 + true
1e16, 1e15, 0.0001, 0.00001, 1.5e300, 0.1 + 0.2, 2.0, -3 | abs, 1 + 2 * 3 ~ 4 == 1 if false else 2
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' <= 'b', [1, 2] < [1, 3], (1,) == [1], d == d.copy(), x == y
'a' in 'cat', 'b' not in d, 1 in x, 2 in (1, 2), not 1 in [], 0 or '' or none, 1 and 'z'
'a' 'b', '\x41\u00e9\101\q\n', "'", '"', [s], (1,), (), {1: x}, 'ab' * 2, [0] * 2 + [1], x ~ none
s[1], s[-3], s[2:7], s[::-2], s[99], s[5:2], s[-99:3], rows[::-1], rows[1:][0].n, d.A.0, s | length
d['items'], d.items() | list, d.keys() | list, d.values() | list, d.get('z'), d.get('z', 1), d.pop
d.e['items'] is defined, d.e.items is callable, none.x, 5['x'], rows[9], 'yes' if x
s.strip(), s.lstrip(' S'), s.rstrip(), s.split(), s.split(none, 1), s.split('e', 1), s.rsplit(' ', 2)
s.upper(), s.lower(), s.title(), s | title, 'éCOLE x' | capitalize, s.find('é'), s.count(' ')
s.replace('', '.', 3), s.replace(' ', '_', 2), s.splitlines(), s.startswith((' S', 'x')), s | trim
s.endswith('x'), s.removeprefix(' '), s.removesuffix('\n'), '-'.join(['a', 'b']), s | reverse
'%s is %d%%' % ('a', 5), '%s' | format([1]), '{} {{{k}}}'.format(1, k='v'), '{1}{0}'.format(1, 2)
d | tojson, d | tojson(indent=2), s | tojson(true), d | tojson(separators=(',', ':'), sort_keys=true)
d | string, d | dictsort, d | dictsort(true, reverse=true), d | items | first, d | list, d | length
rows | sort(attribute='n'), rows | unique(attribute='n') | list, [3, 1, 2] | sort(reverse=true)
rows | map(attribute='v', default=0) | sum, rows | map(attribute='n') | map('upper') | join(', ')
rows | selectattr('v') | list, rows | rejectattr('v', 'equalto', 2) | list, none | select | list
[1, 2, 3] | reject('in', [2]) | list, [1, 2] | select('odd') | list, 1 if [] | select else 0
[2, 9, 4] | max, ['b', 'A'] | min, [] | first, 'ab' | last, rows | join('|', attribute='n')
x | default('a'), '' | default('a'), '' | d('a', true), x | default, x | length, x | list, x | items | list
'12' | int, '1.9' | int, 'z' | int(7), -2.7 | int, '1e3' | float, none | int, 5 | replace(5, 6)
'a\n\nb\n' | indent(2), 'a\nb' | indent('>', first=true), 'a\n\nb' | indent(blank=true)
('<' + '&' | safe + "'") | string, '<"' | e, ('<' | safe) ~ '>', ' <' | safe | trim + '>'
x is iterable, x is sequence, d is sequence, s is iterable, 1 is iterable, true is number
true is integer, 1 is true, 1.0 is float, none is none, d is mapping, 9 is divisibleby 3, 2 is even
false is sameas false, 1 is not string, 0 is boolean, 2 is gt(1), [1, 2, 1].count(1), [5, 6].index(6)
range(3) | list, range(5, 0, -2) | list, dict(a=1), dict(d, b=2).b, strftime_now('%Y') | length
""".strip().splitlines()
STATEMENTS = [
    "a \n  {% if 1 %}\n b\n\t{% endif %}  \n{# c #}\n  {{ 1 }}\n{%+ if 1 +%}\n{% endif %}\n\n",
    " {#- c -#} a\u00a0\n{{- 1 -}}\n b {% if 1 %} {% endif %}\r\nc\r{{ {'a': {'b': '}}'}} }}",
    "  {% raw %}\n{{ a }} {% b %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e",
    "{% for r in rows if r.v %}{{ loop.index, loop.revindex0, loop.first, loop.last, loop.length,"
    " loop.previtem, loop.nextitem, loop.cycle('a', 'b') }}{% else %}none{% endfor %}",
    "{% for i in x %}{% else %}empty{% endfor %}{% for i in [1] %}{% break %}{% else %}!{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 4 %}{% break %}{% endif %}"
    "{{ i }}{% endfor %}{% for k, (a, b) in [(1, 'xy')] %}{{ k ~ b ~ a }}{% endfor %}",
    "{% set a = 1 %}{% set n = namespace(a=1) %}{% for i in [1, 2] %}{{ a }}{% set a = a + i %}"
    "{{ a }}{% set n.a = n.a + i %}{% endfor %}{{ a, n.a, i }}{% if 1 %}{% set a = 5 %}{% endif %}{{ a }}",
    "{% macro f(n, by=k, z=by + 1) %}{{ n, by, z, i }}{{ f(n - 1, z=0) if n }}{% endmacro %}"
    "{% set k = 3 %}{% for i in [1] %}{{ f(1) | length }}{{ f(1, 7) }}{% endfor %}",
    "{% set a, b = 1, 2 %}{% set t | trim | upper %} x{{ a }} {% set b = 3 %}{% endset %}{{ t, b }}"
    "{% filter replace('a', 'b') | upper %}aa{% endfilter %}{% generation %}g{% endgeneration %}",
]
ERRORS = [
    *["{{ x.y }}", "{{ 'a' + 1 }}", "{{ 'a' + none }}", "{{ x + 'a' }}", "{{ 1 / 0 }}"],
    *["{{ x | tojson }}", "{{ 1 in none }}", "{{ 1 in 'a' }}", "{{ none | length }}", "{{ f() }}"],
    *["{% for i in 1 %}{% endfor %}", "{{ rows.append(1) }}", "{% set d.a = 1 %}", "{{ 1 < 'a' }}"],
    *["{% macro f() %}{% endmacro %}{{ f(1) }}", "{% endif %}", "{{ (1 }}", "{{ 'a }}", "{{ }}"],
]


@pytest.mark.parametrize("template", [f"{{{{ {line} }}}}" for line in EXPRESSIONS] + STATEMENTS)
def test_the_language(template):
    (result,) = compare(template, {"data": DATA})
    assert result.expected is not None
    assert (result.actual, result.error) == (result.expected, None)


@pytest.mark.parametrize("template", ERRORS)
def test_what_fails_there_fails_here(template):
    (result,) = compare(template, {"data": DATA})
    assert (result.expected, result.actual) == (None, None)


def smollm():
    path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer_config.json")
    return json.loads(Path(path).read_text())["chat_template"]


def granite():
    return Path(hf_hub_download("ibm-granite/granite-4.0-350m", "chat_template.jinja")).read_text()


@pytest.mark.parametrize(
    "read", [smollm, granite, *(path.read_text for path in Path(__file__).parent.glob("*.jinja"))]
)
def test_whole_templates(read):
    results = compare(read())
    assert [text for result in results if (text := result.difference())] == []
    assert sum(result.expected is not None for result in results) > 15


def test_the_survey_sees_a_difference():
    assert "Berth has 'ac'" in Result("c", "ab", "ac", None).difference()
    assert "refused" in Result("c", "ab", None, "refused").difference()

"""Read a report as a person would, and tables to make reports of."""

import re
from base64 import b64decode
from html import unescape

import numpy as np
import pandas as pd

from tests.support import simple_imputer

HOSTILE = (
    '<script>document.title="run"</script>',
    '"><img src=https://example.invalid/x onerror=alert(1)>',
    "$\\frac{a}{$ {{ 7 * 7 }} &amp;",
    "身長 وزن Длина",
    "W" * 500,
    "line\nbreak\x1b[31m\u202eturned",
)


def report(table, **settings):
    return simple_imputer(**settings).fit(table).report(table)


def section(page, name):
    return re.search(rf'<section id="{name}".*?</section>', page.html, re.DOTALL)[0]


def words(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", html)).split())


def said(page, name):
    return words(section(page, name))


def lines(page, name):
    """The cells of each row of a section's tables."""
    rows = re.findall(r"<tr.*?</tr>", section(page, name), re.DOTALL)
    return [[words(cell) for cell in re.findall(r"<t[hd][ >].*?</t[hd]>", row, re.DOTALL)] for row in rows]


def details(page):
    """The lines under the page's notices."""
    return [words(item) for item in re.findall(r"<li>.*?</li>", section(page, "notices"), re.DOTALL)]


def charts(page):
    return [b64decode(code).decode() for code in re.findall(r'svg\+xml;base64,([^"]+)', page.html)]


def with_blanks(table, share=0.1, seed=1):
    return table.mask(np.random.default_rng(seed).random(table.shape) < share)


def people(rows=300, seed=0):
    """Weight and sport follow from height, and luck from nothing."""
    rng = np.random.default_rng(seed)
    height = rng.normal(170, 10, rows).round(1)
    sport = np.where(height > 170, "rowing", "riding")
    weight = (height - 100 + rng.normal(0, 1, rows)).round(1)
    luck = rng.normal(0, 1, rows).round(2)
    return with_blanks(pd.DataFrame({"height": height, "weight": weight, "sport": sport, "luck": luck}))


def hostile_table():
    """Hostile text as the names of numbers and of categories, and as labels."""
    turn = np.arange(120) % len(HOSTILE)
    numbers = {name: turn + np.arange(120) / 1000 for name in HOSTILE[::2]}
    return with_blanks(
        pd.DataFrame(numbers | {name: pd.Categorical.from_codes(turn, HOSTILE) for name in HOSTILE[1::2]})
    )

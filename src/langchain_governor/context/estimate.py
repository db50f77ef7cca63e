"""An estimate of a text's `o200k_base` tokens that needs no vocabulary.

ASCII text is split where the tokenizer splits it, and pieces that are unlikely to be one token cost more.
Other text costs a rate per character for its script. `python -m tests.context.fit text` fits the numbers.
"""

import re
from bisect import bisect_right
from collections import Counter

_SYMBOL = r"[!-/:-@\[-`{-~]"
_LEAD = r"[ -/:-@\[-`{-~\t]?"

# Each pattern, and the tokens that one match adds.
SHAPES: dict[str, tuple[re.Pattern[str], float]] = {
    name: (re.compile(pattern, re.ASCII), tokens)
    for name, pattern, tokens in [
        (
            "piece",
            rf"{_LEAD}(?:[A-Z]*[a-z]+|[A-Z]+)(?:'[a-z]{{1,2}}\b)?|\d{{1,3}}| ?{_SYMBOL}{{1,32}}[\r\n]{{0,16}}"
            r"|[ \t]{0,64}[\r\n]{1,16}|[ \t]{1,64}(?!\S)|\s(?![^\0-\x7f])|[\0-\x08\x0e-\x1f\x7f]",
            1.0,
        ),
        ("long word", r"(?<=[a-z]{9})[a-z]{1,4}", 0.55),
        ("consonants", r"(?i)[b-df-hj-np-tv-xz](?=[b-df-hj-np-tv-xz]{3})", 0.82),
        ("capitals", r"[A-Z]{2}", 0.22),
        ("inner capital", r"[a-z\d][A-Z]", 0.26),
        ("joined word", rf"(?<=\w){_SYMBOL}[A-Za-z]", 0.2),
        ("mixed symbols", rf"({_SYMBOL})(?!\1)(?={_SYMBOL}{{2}})", 0.16),
        ("not English", r"[a-z]{2}[aiou]\b(?<!you)(?<!lso)(?<!nto)|[jz][a-z]|k[aiklortuy]|aa|ii|uu", 0.99),
    ]
}

# Each block's first code point, its name, and its tokens per character.
SCRIPTS: list[tuple[int, str, float]] = [
    (0x80, "Latin-1", 0.24),
    (0x100, "Latin extended", 0.26),
    (0x250, "phonetic and combining", 1.5),
    (0x370, "Greek", 0.41),
    (0x400, "Cyrillic", 0.35),
    (0x530, "Armenian and Hebrew", 0.4),
    (0x600, "Arabic", 0.37),
    (0x700, "rare, two bytes", 2.0),
    (0x900, "Indic", 0.39),
    (0xE00, "Thai", 0.43),
    (0xE80, "Lao and Tibetan", 1.5),
    (0x1000, "Burmese and Georgian", 0.39),
    (0x1100, "Ethiopic and rare", 2.0),
    (0x1780, "Khmer", 0.37),
    (0x1800, "rare, three bytes", 3.0),
    (0x1E00, "Vietnamese", 0.0),
    (0x2000, "punctuation", 1.69),
    (0x2070, "symbols", 1.5),
    (0x3000, "kana", 0.66),
    (0x3100, "rare Han", 3.0),
    (0x4E00, "Han", 0.82),
    (0xA000, "Yi and rare", 3.0),
    (0xAC00, "Hangul", 0.7),
    (0xD800, "private use", 3.0),
    (0xFE00, "full-width forms", 1.0),
    (0x10000, "rare, four bytes", 4.0),
    (0x1F000, "emoji", 1.67),
    (0x20000, "rare Han, four bytes", 4.0),
]
_STARTS = [start for start, _, _ in SCRIPTS]


def script_counts(text: str) -> Counter[int]:
    """Return how many characters the text has in each of `SCRIPTS`, by index."""
    counts: Counter[int] = Counter()
    for character, times in Counter(text).items():
        if character >= "\x80":
            counts[bisect_right(_STARTS, ord(character)) - 1] += times
    return counts


def non_ascii_tokens(text: str) -> float:
    """Estimate the tokens of the text's characters outside ASCII."""
    if text.isascii():
        return 0.0
    return sum(SCRIPTS[index][2] * times for index, times in script_counts(text).items())


def estimate_tokens(text: str) -> float:
    """Estimate the tokens of any text."""
    shapes = sum(tokens * len(pattern.findall(text)) for pattern, tokens in SHAPES.values())
    return shapes + non_ascii_tokens(text)

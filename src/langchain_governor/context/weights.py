"""The numbers of each family's framing and tokenizer, in tokens.

A family adds up the layers that apply to it. `Framing` and `TRAITS` say what each name means.
"""

Layers = dict[str, dict[str, float]]

# Printed by `python -m tests.context.fit`, from providers' own counts of recorded requests and replies.
FITTED: Layers = {
    "openai": {
        "request": 3,
        "message": 4,
        "system": 4,
        "tools": 16,
        "shared_system": -4,
        "call": 8,
        "parallel": 14,
    },
    "openai reasoning": {"request": -1, "tools": 0, "call": 0},
    "openai reasoning chat": {"tools": 82, "call": 6},
    "openai responses": {"call": -2, "forced": 0},
    "openai pro": {"request": 1500},
    "claude": {
        "request": 4,
        "message": 3,
        "system": 1,
        "tool": 8,
        "call": 40,
        "argument": 12,
        "parallel": 17,
    },
    "claude to 4.6": {"thinking": 29, "symbol": 0.3, "line": 0.5, "long_word": 0.1, "capital": 0.1},
    "claude from 4.7": {"token": 0.2, "symbol": 0.3, "long_word": 0.5, "capital": 0.3},
    "gemini": {"symbol": 0.3, "line": 0.5, "digit": 1},
    "gemini from 2.5": {"message": 1, "system": 1},
    "gemini 2.5": {"tools": 0, "tool": 15, "field": 10},
    "gemini from 3": {"tools": 0, "tool": 12, "field": 10},
}

# Set from the way these formats work, or on the high side, where the recordings hold too little to fit.
ASSUMED: Layers = {
    "claude": {"non_ascii": 0.6},
    "claude from 4.7": {"line": 0.5},
    "gemini from 2.5": {"call": 14, "argument": 2},
    "open": {
        "request": 8, "message": 5, "system": 5, "tools": 80, "tool": 8, "call": 20,
        "digit": 0.7, "long_word": 0.1, "line": 0.2, "non_ascii": 0.4,
    },
    "small vocabulary": {"request": 20, "symbol": 0.3, "digit": 0.3, "line": 0.5, "extra_byte": 0.6},
    "xai": {"request": 160, "tools": 120},
}  # fmt: skip

# Anthropic's published tool preamble, from each version on: with a free choice of tool, and a forced one.
CLAUDE_PREAMBLES: dict[str, list[tuple[tuple[int, int], int, int]]] = {
    "opus": [
        ((3, 0), 530, 281), ((4, 0), 313, 315), ((4, 5), 496, 588), ((4, 6), 497, 589),
        ((4, 7), 675, 804), ((4, 8), 290, 410), ((5, 0), 286, 406),
    ],
    "sonnet": [((3, 0), 313, 315), ((4, 5), 496, 588), ((4, 6), 497, 589), ((5, 0), 354, 474)],
    "haiku": [((3, 0), 264, 355), ((4, 5), 496, 588), ((5, 0), 354, 474)],
}  # fmt: skip
# For a model newer than the table. With the hold's margin, it covers the largest above.
UNKNOWN_CLAUDE_PREAMBLE = (497, 589)

"""The numbers of each family's framing and tokenizer, in tokens.

A family adds up the layers that apply to it. `Framing` and `TRAITS` say what each name means.
"""

Layers = dict[str, dict[str, float]]

# Printed by `python -m tests.context.fit`, from providers' own counts of recorded requests and replies.
FITTED: Layers = {
    "openai": {
        "request": 2.98,
        "message": 4.02,
        "system": 4.0,
        "tools": 15.94,
        "shared_system": -3.89,
        "call": 8.01,
        "parallel": 12.8,
    },
    "openai reasoning": {"request": -1.0, "tools": 0.06, "tool": -1.0, "shared_system": 3.9, "call": 11.79},
    "openai reasoning chat": {"tools": 82.0, "call": -5.82},
    "openai responses": {"call": -7.83},
    "openai pro": {"request": 1531.0},
    "claude": {
        "request": 3.83,
        "message": 3.16,
        "tool": 0.71,
        "call": 35.1,
        "argument": 21.4,
        "parallel": 22.88,
        "joined": 0.9,
        "symbol": 0.08,
        "long_word": 0.4,
    },
    "claude to 4.5": {"thinking": 29.71},
    "claude from 4.7": {"token": 0.35},
    "gemini": {"joined": 0.8, "line": 0.99},
    "gemini 2.5": {"tool": 18.42, "keyword": 5.02},
    "gemini from 3": {"tool": 13.29, "keyword": 7.22},
}

# Set from the way these formats work, or on the high side, where the recordings hold too little to fit.
ASSUMED: Layers = {
    "claude": {"non_ascii": 0.6},
    "gemini": {"digit": 1},
    "gemini from 2.5": {"message": 1, "system": 1, "call": 14, "argument": 2},
    "open": {
        "request": 8, "message": 5, "system": 5, "tools": 80, "tool": 8, "call": 20,
        "digit": 0.7, "joined": 0.2, "long_word": 0.1, "non_ascii": 0.4,
    },
    "small vocabulary": {"request": 20, "joined": 0.3, "digit": 0.1, "long_word": 0.1, "extra_byte": 0.6},
    "xai": {"request": 160, "tools": 120},
}  # fmt: skip

# Anthropic's published tool preamble, from each version on: with a free choice of tool, and a forced one.
CLAUDE_PREAMBLES: dict[str, list[tuple[tuple[int, int], int, int]]] = {
    "opus": [
        ((3, 0), 530, 281), ((4, 0), 313, 315), ((4, 5), 496, 588), ((4, 6), 497, 589),
        ((4, 7), 675, 804), ((4, 8), 290, 410), ((5, 0), 286, 406),
    ],
    "sonnet": [
        ((3, 0), 313, 315), ((4, 5), 496, 588), ((4, 6), 497, 589), ((5, 0), 354, 474), ((5, 5), 286, 406),
    ],
    "haiku": [((3, 0), 264, 355), ((4, 5), 496, 588), ((5, 0), 286, 406)],
}  # fmt: skip
# For a model newer than the table. With the hold's margin, it covers the largest above.
UNKNOWN_CLAUDE_PREAMBLE = (497, 589)

"""Fits the numbers that counting uses, and prints them to be pasted in.

    python -m tests.context.fit         `FITTED` in context/weights.py, from the recorded traffic
    python -m tests.context.fit text    the rates in context/estimate.py, from tiktoken's counts

A count is linear in each number, so the design matrix is read off the product itself by nudging them in turn.
"""

import random
import sys
from pprint import pprint

import numpy as np

from langchain_governor._io import BLOCKING, drive
from langchain_governor.context import estimate
from langchain_governor.context.meter import meter_for
from langchain_governor.context.tokenizer import TRAITS
from langchain_governor.context.vocabulary import O200K
from langchain_governor.context.weights import FITTED
from langchain_governor.engine.counting import count_text
from tests.context import corpus, recorded
from tests.support.offline import go_offline

NAMES = [(layer, name) for layer, weights in FITTED.items() for name in weights]
NUDGE = 1000
# Claude's output count includes the tokens that open and close its turn.
CLAUDE_REPLY_FRAMING = 3


def solve(matrix, wanted, scale, positive):
    """Minimise the absolute error over `scale`, so that odd rows pull little. Unused numbers stay at zero."""
    matrix, wanted = matrix / scale[:, None], wanted / scale
    active = np.ones(matrix.shape[1], bool)
    while True:
        weights, row_weights = np.zeros(len(active)), np.ones(len(wanted))
        for _ in range(60):
            weighted = matrix[:, active] * row_weights[:, None]
            weights[active] = np.linalg.lstsq(weighted, wanted * row_weights, rcond=1e-9)[0]
            row_weights = np.maximum(np.abs(matrix @ weights - wanted), 0.005) ** -0.5
        negative = np.where(positive, weights, 0)
        if negative.min() > -1e-9:
            return weights
        active[negative.argmin()] = False


def use(values):
    for (layer, name), value in zip(NAMES, values, strict=True):
        FITTED[layer][name] = float(value)
    meter_for.cache_clear()


class Design:
    """The recorded prompts, then the recorded replies, as a linear system in the fitted numbers."""

    def __init__(self):
        drive(O200K.load(BLOCKING))
        self.rows, self._replies = recorded.prompts(), recorded.replies()
        samples = [*self.rows, *self._replies]
        self.billed = np.array([sample.billed for sample in samples], float)
        self.conversations = np.array([sample.conversation for sample in samples])
        self.shipped = [FITTED[layer][name] for layer, name in NAMES]
        try:
            self.base = self._counts(np.zeros(len(NAMES)))
            self.matrix = (
                np.array([self._counts(n) - self.base for n in np.eye(len(NAMES)) * NUDGE]).T / NUDGE
            )
        finally:
            use(self.shipped)

    def _counts(self, values):
        use(values)
        replies = [
            count_text(reply.target, reply.text)
            + CLAUDE_REPLY_FRAMING * (reply.target.provider == "anthropic")
            for reply in self._replies
        ]
        return np.array([row.count().local for row in self.rows] + replies, float)

    def fit(self, chosen=slice(None)):
        positive = np.array([name in TRAITS for _, name in NAMES])
        return solve(
            self.matrix[chosen], (self.billed - self.base)[chosen], self.billed[chosen], positive
        ).round(2)

    def held_out(self, folds, seed=0):
        """Yield the numbers fitted without some conversations, and those conversations' prompts."""
        conversations = sorted(set(self.conversations))
        random.Random(seed).shuffle(conversations)
        for fold in range(folds):
            unseen = conversations[fold::folds]
            values = self.fit(~np.isin(self.conversations, unseen))
            yield values, [row for row in self.rows if row.conversation in unseen]

    def cross_validate(self, folds, seed=0):
        """Return each prompt with its count by numbers that were fitted without its conversation."""
        counted = []
        try:
            for values, rows in self.held_out(folds, seed):
                use(values)
                counted += [(row, row.count()) for row in rows]
        finally:
            use(self.shipped)
        return counted


def errors(counted, provider=None):
    return [abs(count.local / row.billed - 1) for row, count in counted if provider in (None, row.provider)]


def report(title, counted):
    print(f"\n{title}")
    for provider in (None, "OpenAI", "Anthropic", "Google"):
        median, p90 = np.percentile(errors(counted, provider), [50, 90])
        print(
            f"  {provider or 'all':10} {len(errors(counted, provider)):4} median {median:.1%}  p90 {p90:.1%}"
        )
    print(f"  holds cover {sum(count.ceiling >= row.billed for row, count in counted)} of {len(counted)}")


def fit_framing():
    design = Design()
    report("Shipped numbers", [(row, row.count()) for row in design.rows])
    for folds in (10, 2):
        report(f"{folds}-fold cross-validation by conversation", design.cross_validate(folds))
    use(design.fit())
    pprint(FITTED, width=110, sort_dicts=False)


def fit_text():
    drive(O200K.load(BLOCKING))
    samples = [(kind, text) for kind, texts in corpus.for_fitting().items() for text in texts]
    patterns = [pattern for pattern, _ in estimate.SHAPES.values()]
    shapes = np.array([[len(pattern.findall(text)) for pattern in patterns] for _, text in samples], float)
    counts = [estimate.script_counts(text) for _, text in samples]
    scripts = np.array([[count[index] for index in range(len(estimate.SCRIPTS))] for count in counts], float)
    matrix = np.hstack([shapes, scripts])
    exact = np.array([len(O200K.encoding.encode_ordinary(text)) for _, text in samples], float)
    weights = np.array([tokens for _, tokens in estimate.SHAPES.values()] + [s[2] for s in estimate.SCRIPTS])
    # A piece is one token, and a script that the corpus hardly has keeps its rate from its UTF-8 length.
    free = matrix.sum(axis=0) > 1000
    free[0] = False
    wanted = exact - matrix[:, ~free] @ weights[~free]
    weights[free] = solve(matrix[:, free], wanted, exact, np.ones(free.sum(), bool)).round(2)
    for name, weight in zip([*estimate.SHAPES, *(s[1] for s in estimate.SCRIPTS)], weights, strict=True):
        print(f"{name}: {weight}")
    kinds = np.array([kind for kind, _ in samples])
    ratios = matrix @ weights / exact
    print({kind: round(float(np.median(ratios[kinds == kind])), 2) for kind in dict.fromkeys(kinds.tolist())})


if __name__ == "__main__":
    go_offline()
    fit_text() if sys.argv[1:] == ["text"] else fit_framing()

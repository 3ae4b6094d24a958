"""The linear heads beside a twin in plain numpy, one class and one feature at a time."""

import collections
import math

import numpy as np
import pytest
from scipy.special import expit, softmax

from ocmo import MultiClassClassifier, MultiLabelClassifier
from tests.cpe import twins
from tests.many.streams import events_for


class Heads:
    def __init__(self, exclusive):
        self.exclusive, self.heads, self.trust, self.events = exclusive, {}, np.zeros(16), 0
        self.scalers = collections.defaultdict(twins.Scaler)

    def link(self, margins):
        return softmax(margins, axis=0) if self.exclusive else expit(margins)

    def margins(self, x):
        for head in self.heads.values():
            head.scalers = self.scalers
        return np.array([head.margins(x) for head in self.heads.values()])

    def scores(self, x):
        return dict(zip(self.heads, self.link(self.margins(x) @ self.trust), strict=True))

    def learn(self, x, truth):
        for name in truth:
            if name not in self.heads:
                self.heads[name] = head = twins.Logistic()
                head.intercept.weights = head.intercept.average = np.full(8, -math.log1p(self.events))
        self.events += 1
        margins = self.margins(x)
        chances = self.link(np.clip(margins - self.exclusive * margins.max(axis=0), -12, 12))
        is_true = np.array([[name in truth] for name in self.heads])
        likelihood = np.where(is_true, chances, 1 if self.exclusive else 1 - chances).prod(axis=0)
        self.trust = (self.trust + max(0.01 / self.events, 1e-6) / 16) * likelihood**0.3
        self.trust /= self.trust.sum()
        length = math.hypot(
            1, *(self.scalers[k].standardise(x[k]) if self.scalers[k].count else 1 for k in x)
        )
        for key, value in x.items():
            self.scalers[key].observe(value, self.events)
        for head, errors in zip(self.heads.values(), is_true - chances[:, :8], strict=True):
            head.intercept.step(errors, np.array([0.5, 0.5, 0.5, 0.5, 1, 1, 0.5, 4]))
            for key, value in x.items():
                rates = 2 * np.array([0.25, 0.5, 1, 2, 4, 8, 1, 24]) / length
                head.features[key].step(0.3 * errors * self.scalers[key].standardise(value), rates)


@pytest.mark.parametrize("kind", [MultiClassClassifier, MultiLabelClassifier])
def test_the_kernel_agrees_with_its_twin(kind):
    model, twin = kind(), Heads(kind is MultiClassClassifier)
    events = events_for(model, 300)
    for x, y in events if twin.exclusive else [(events[0][0], {0: True}), *events[1:]]:
        model.learn_one(x, y)
        twin.learn(x, [y] if twin.exclusive else [label for label in y if y[label]])
        assert model.score_one(events[0][0]) == pytest.approx(twin.scores(events[0][0]), abs=2e-3)

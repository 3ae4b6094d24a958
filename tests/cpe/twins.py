"""Logistic and Network in plain numpy and double precision, one feature at a time."""

import collections
import math

import numpy as np
from scipy.special import expit

from ocmo._kernels.hashing import hash_category, hash_column, hash_feature


def is_sentinel(value):
    digits = str(int(abs(value)))
    return (set(digits) == {"9"} and 2 <= len(digits) <= 15) or abs(value) in (32767, 65535)


class Scaler:
    def __init__(self):
        self.count = self.mean = self.spread = self.first_event = self.last = 0
        self.sweeps = self.restarted_at = self.tiny_steps = self.changes = 0
        self.has_zeros = False

    @property
    def centred(self):
        return self.sweeps > 0

    @property
    def unit(self):
        return 1.25 * self.spread if self.centred else abs(self.mean) + self.spread

    def distance(self, value):
        return float(np.float32((value - self.mean) / self.unit)) if self.unit else 0.0

    def is_missing(self, value):
        return is_sentinel(value) and abs(value - self.mean) > 16 * self.unit

    def standardise(self, value):
        if not self.unit or self.is_missing(value):
            return 0.0
        trust = self.sweeps / 32 if self.centred and self.count > 50 else 1
        return trust * np.clip((value - self.centred * self.mean) / self.unit, -8, 8)

    def observe(self, value, event):
        self.count += 1
        if self.count == 1:
            self.mean, self.first_event = value, event - 1
        elif value == self.mean and self.spread == 0:
            self.changes -= self.count <= 50
        elif self.count <= 50 and self.is_dwarfed(value):
            self.mean, self.spread, self.last, self.tiny_steps, self.restarted_at = (
                value,
                0,
                0,
                0,
                self.count - 1,
            )
        else:
            self.follow(value, event)

    def is_dwarfed(self, value):
        change = abs(self.distance(value) - self.last)
        self.changes += 1 if change else -1
        is_tiny = self.centred and (0 < change < 0.02 or 0 < abs(value) < 1e-6 * self.unit)
        self.tiny_steps = self.tiny_steps + 1 if is_tiny else 0
        return self.tiny_steps >= 3

    def follow(self, value, event):
        now, deviation = self.distance(value), value - self.mean
        if abs(now) > 8:
            pull = (32 if abs(self.last) > 8 and now != self.last else 2) * self.unit
            deviation = np.clip(deviation, -pull, pull)
        memory = min(self.count - self.restarted_at, 10_000)
        self.mean += deviation / memory
        self.spread += (abs(deviation) - self.spread) / memory
        if self.centred and now * self.last < 0:
            self.sweeps = min(self.sweeps + 1, 32)
        if self.count <= 50 or not self.centred:
            self.sweeps = max(self.sweeps, 1) if self.should_centre(event) else 0
        self.last = self.distance(value)

    def should_centre(self, event):
        share, offset = self.count / (event - self.first_event + min(self.first_event, 10)), abs(self.mean)
        is_measured = self.changes > 0 and share >= (0.1 if offset > 1 else 0.5)
        is_far = offset > (4 * self.spread if is_measured else max(100 * self.spread, 10))
        return share >= (0.25 if self.has_zeros else 0.9) or (10 <= self.count <= 50 and is_far)


class AdaGrad:
    def __init__(self, weights, damping, retention=1.0):
        self.weights = self.average = weights
        self.damping, self.retention = damping, np.array(retention)
        self.squares = self.updates = 0

    def step(self, pull, rate):
        self.updates += 1
        self.squares = self.retention * self.squares + pull**2
        self.weights = self.weights + rate * pull / np.sqrt(self.squares + self.damping)
        self.average = self.average + (self.weights - self.average) * 3 / (self.updates + 2)

    @property
    def experts(self):
        return np.concatenate([self.weights, self.average])


class Logistic:
    def __init__(self):
        self.scalers = collections.defaultdict(Scaler)
        self.features = collections.defaultdict(
            lambda: AdaGrad(np.zeros(8), 0.3, [1, 1, 1, 0.99999, 0.9999, 0.9999, 0.999, 1])
        )
        self.intercept = AdaGrad(np.zeros(8), 0.3, [*[1] * 6, 0.99, 0.99])
        self.trust = np.zeros(16)
        self.sample_weights = []

    def standardise(self, x):
        return {
            key: self.scalers[key].standardise(value)
            for key, value in x.items()
            if not math.isnan(value) and (value != 0 or self.scalers[key].centred)
        }

    def margins(self, x):
        z = self.standardise(x)
        return self.intercept.experts + sum(self.features[key].experts * z[key] for key in z)

    def margin(self, x):
        return self.trust @ self.margins(x)

    def learn(self, x, y, w, served):
        """Returns the relative weight, the row's length, and the row as it is standardised now."""
        self.sample_weights.append(w)
        w, event = w / np.mean(self.sample_weights), len(self.sample_weights)
        before, p = self.standardise(x), expit(np.clip(self.margins(x), -30, 30))
        length = math.hypot(1, *(z if self.scalers[key].count else 1 for key, z in before.items()))
        self.trust = (self.trust + max(0.01 / event, 1e-6) / 16) * expit(
            np.clip(served if y else -served, -30, 30)
        ) ** w
        self.trust /= self.trust.sum()
        errors = w * (y - p[:8])
        self.intercept.step(errors, np.array([0.5, 0.5, 0.5, 0.5, 1, 1, 0.5, 4]))
        after = {}
        for key, value in x.items():
            scaler = self.scalers[key]
            if key in before and not scaler.is_missing(value):
                scaler.observe(value, event)
                after[key] = scaler.standardise(value)
                self.features[key].step(
                    errors * after[key], np.array([0.25, 0.5, 1, 2, 4, 8, 1, 24]) / length
                )
            elif value == 0 and scaler.count:
                scaler.has_zeros = True
        return w, length, after


class Network:
    def __init__(self, seed):
        self.seed, self.linear, self.inputs = seed, Logistic(), {}
        self.biases, self.outputs = AdaGrad(0.3 * self.draw(1), 0.01), AdaGrad(0.3 * self.draw(2), 0.01)
        self.offset, self.gate = AdaGrad(0.0, 1), AdaGrad(0.0, 1)

    def draw(self, key_hash):
        stream = hash_category(hash_column(self.seed), key_hash)
        return np.array([hash_category(stream, unit) for unit in range(64)]) / 2**31 - 1

    def hidden(self, x):
        z = self.linear.standardise(x)
        sums = sum(self.inputs[key].weights * z[key] for key in z if key in self.inputs)
        return np.maximum(self.biases.weights + sums, 0) * bool(self.linear.sample_weights)

    def nonlinear(self, x):
        return self.offset.weights + self.outputs.weights @ self.hidden(x)

    def margin(self, x):
        return (1 - self.gate.weights) * self.linear.margin(x) + self.gate.weights * self.nonlinear(x)

    def margins(self, x):
        return self.linear.margins(x)

    def learn(self, x, y, w, served):
        hidden, nonlinear, linear, mixed = (
            self.hidden(x),
            self.nonlinear(x),
            self.linear.margin(x),
            self.margin(x),
        )
        w, length, z = self.linear.learn(x, y, w, served)
        self.gate.step(w * (y - expit(mixed)) * (nonlinear - linear), 0.5)
        self.gate.weights = np.clip(self.gate.weights, 0, 1)
        error = w * (y - expit(nonlinear))
        pulls = error * self.outputs.weights * (hidden > 0)
        self.offset.step(error, 0.5)
        self.outputs.step(error * hidden, 0.2)
        self.biases.step(pulls, 0.15)
        for key in z:
            if key not in self.inputs:
                self.inputs[key] = AdaGrad(self.draw(hash_feature(key)) / length, 0.01)
            self.inputs[key].step(pulls * z[key], 0.15)

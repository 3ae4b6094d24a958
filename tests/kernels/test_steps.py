"""A step is one function, whether Python or a kernel calls it."""

import math

from ocmo._kernels import kernel, step


@step
def _quotient(numerator, denominator=4.0):
    return numerator / denominator


@step
def _three_ways(x):
    return _quotient(x), _quotient(denominator=x, numerator=1), _quotient(x, 2)


@kernel
def _compiled(x):
    return _three_ways(x)


def test_nested_steps_take_keywords_defaults_and_several_types():
    assert _compiled(8.0) == _three_ways(8.0) == (2.0, 0.125, 4.0)


def test_in_a_kernel_a_step_divides_by_zero_as_numpy_does():
    assert _compiled(0.0) == (0.0, math.inf, 0.0)

"""Every public class passes the checks: by itself, and in the slow tests crossed with the others."""

import pytest

import ocmo
from ocmo import base, cpe, thresholds
from ocmo.checks import checks_for
from tests.checks import examples
from tests.checks.running import NEW_PROCESS, faults_in_this_process

# The one check that each of these pairings fails. docs/combining.md describes them.
KNOWN_FAULTS = {
    "WithHistory(model=STAMP(metric=F1()))": "swap_keeps_the_alert_rate",
    "MultiLabelClassifier(classifier=Logistic(),metric=MinRate())": "steady_is_steady",
}


def each(things):
    return pytest.mark.parametrize(
        "thing", list(things), ids=lambda thing: "".join(repr(thing).split())[:160]
    )


def test_the_search_finds_classes_in_every_package_that_has_some():
    found = examples.public_classes(base.Scorer, base.Rule, base.Metric, *examples.CLASSIFIERS)
    expected = {
        cpe.Rescaled,
        thresholds.Bands,
        ocmo.metrics.Macro,
        ocmo.baselines.SPADE,
        *examples.CLASSIFIERS,
    }
    assert expected <= set(found)
    assert {type(wrapper) for wrapper in examples.WRAPPERS} >= {cpe.Calibrated, cpe.Rescaled, cpe.WithHistory}


def test_a_class_without_an_example_is_an_error():
    class Needy(base.Rule):
        def __init__(self, size):
            self.size = size

    with pytest.raises(TypeError, match="size"):
        examples.example_of(Needy)


@each(examples.every_class())
def test_every_class(thing):
    assert faults_in_this_process(thing) == []


@pytest.mark.slow
@each(examples.full_cross())
def test_every_pairing(thing):
    faults = faults_in_this_process(thing)
    known = KNOWN_FAULTS.get("".join(repr(thing).split()))
    if known and [fault.split()[0] for fault in faults] == [known]:
        pytest.xfail(faults[0])
    assert faults == []


@pytest.mark.slow
@each(examples.with_kernels_of_their_own())
def test_no_kernel_loads_after_warm_up(thing):
    """Each gets a process of its own, since a kernel that one has loaded would hide another's need of it."""
    dict(checks_for(thing))[NEW_PROCESS]()

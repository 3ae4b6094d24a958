"""What both classifiers promise, whatever model is inside."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks, ensemble, linear_model, multioutput, naive_bayes, preprocessing, tree
from river import evaluate as river_evaluate
from river import metrics as river_metrics
from scipy import sparse

import ocmo
from ocmo import MultiClassClassifier, MultiLabelClassifier, cpe, metrics, thresholds
from ocmo.evaluate import progressive
from tests.helpers import linear_rows, refused, state_of, train
from tests.many.streams import NAMES, as_events, class_rows, events_for, label_rows, rows_for, served_late
from tests.persist.test_damaged_state import restored_copies, with_bounds_checks

COMPILED = [
    MultiClassClassifier(),
    MultiClassClassifier(cpe.Network(), "gmean"),
    MultiClassClassifier(cpe.Boosted(hash_bits=8)),
    MultiClassClassifier(cpe.AveragedSGD(), rule=thresholds.OMMA()),
    MultiClassClassifier(cpe.WithHistory(cpe.Logistic()), "cost@phish>ham=9"),
    MultiLabelClassifier(),
    MultiLabelClassifier(cpe.Network(), "micro_f1", k=2),
    MultiLabelClassifier(cpe.Boosted(hash_bits=8), "macro_hmean"),
]
IN_PYTHON = [
    MultiClassClassifier(naive_bayes.GaussianNB()),
    MultiClassClassifier(preprocessing.StandardScaler() | linear_model.LogisticRegression()),
    MultiClassClassifier(cpe.Calibrated(cpe.Pegasos(0.01))),
    MultiLabelClassifier(multioutput.PerOutputClassifier(linear_model.LogisticRegression())),
    MultiLabelClassifier(linear_model.LogisticRegression()),
]


def each(models):
    return pytest.fixture(params=models, ids=range(len(models)))(lambda request: request.param.clone())


model, compiled = each(COMPILED + IN_PYTHON), each(COMPILED)
either = each([MultiClassClassifier(), MultiLabelClassifier()])


def test_it_learns_and_counts_the_decisions_that_it_gave(model):
    events, score = events_for(model, 1500), metrics.Macro("f1")
    for (_, y), decision in zip(events, train(model, events), strict=True):
        score.update(y, decision)
    assert score.get() > 0.38
    assert {name: list(cells)[:3] for name, cells in model.confusion.items()} == score.by_class


def test_arrays_are_learned_as_events_are(model):
    (X, y), twin = rows_for(model, 400), model.clone()
    expected, decisions = train(twin, as_events(X, y)), model.predict_learn_many(X, y)
    if y.ndim == 2:
        expected = [[answer.get(label, False) for label in range(4)] for answer in expected]
    assert decisions.tolist() == expected
    one_by_one = [list(map(twin.score_one(x).get, twin.classes)) for x, _ in as_events(X[:9], y[:9])]
    assert model.score_many(X[:9]) == pytest.approx(np.array(one_by_one), abs=1e-5)
    assert model.score_many(sparse.csr_array(X[:9])) == pytest.approx(np.array(one_by_one), abs=1e-5)


def test_late_labels_count_as_served_and_progressive_agrees(model):
    (X, y), twin, score = rows_for(model, 400), model.clone(), metrics.Macro("f1")
    events = as_events(X, y)
    for (_, truth), decision in zip(events, served_late(twin, events, 30), strict=True):
        score.update(truth, decision)
    assert {name: list(cells)[:3] for name, cells in twin.confusion.items()} == score.by_class
    report = progressive(model, (X, y), delay=30)
    assert model.confusion == twin.confusion
    assert report.value == pytest.approx(twin.stats()["value"])


def test_it_resumes_exactly(model, tmp_path):
    events = events_for(model, 500)
    train(model, events[:300])
    ocmo.save(model, tmp_path / "model")
    copies = [ocmo.load(tmp_path / "model", allow_pickle=True), pickle.loads(pickle.dumps(model))]
    copies.append(copy.deepcopy(model))
    expected = served_late(model, events[300:], 9), model.score_one(events[0][0])
    for resumed in copies:
        assert (served_late(resumed, events[300:], 9), resumed.score_one(events[0][0])) == expected


def test_bad_input_changes_nothing(compiled):
    X, y = rows_for(compiled, 50)
    compiled.learn_many(X, y)
    new = "new" if y.ndim == 1 else ["new"]
    with refused(compiled, "finite|inf"):
        compiled.learn_one({0: np.inf, "unseen": 1.0}, new)
    with refused(compiled, "finite|inf"):
        compiled.learn_many(np.array([[1.0], [np.inf]]), [new, new])
    with refused(compiled, "missing|dict of booleans"):
        compiled.learn_one({0: 1.0}, None)
    with refused(compiled, "weight"):
        compiled.learn_one({0: 1.0}, new, -1)
    with refused(compiled, "serve_one", TypeError):
        compiled.learn_one({0: 1.0}, new, served=ocmo.ThresholdClassifier().serve_one({}))
    with refused(compiled, "50"):
        compiled.learn_many(X, y[:9])


def test_looking_changes_nothing(model):
    X, y = rows_for(model, 60)
    model.learn_many(X, y)
    twin = copy.deepcopy(model)
    model.predict_one({0: 9.0, "unseen": 1.0})
    model.predict_many(X), model.predict_proba_many(X)
    assert model.predict_learn_many(X, y).tolist() == twin.predict_learn_many(X, y).tolist()


def test_rivers_checks(either, monkeypatch):
    events = [({f"x{key}": x[key] for key in x}, y) for x, y in as_events(*label_rows(50)[:2])]
    monkeypatch.setattr("river.datasets.Music.__iter__", lambda _: iter(events))  # It is a download.
    checks.check_estimator(either)


def test_rivers_metrics_and_ensembles_see_the_decisions():
    model = MultiClassClassifier(metric="hmean")
    events = events_for(model, 800)
    both = river_evaluate.progressive_val_score(
        events, model, river_metrics.MacroF1() + river_metrics.CrossEntropy()
    )
    assert both[0].get() == pytest.approx(
        metrics.Macro().over(np.array(list(map(tuple, model.confusion.values()))), 0), abs=0.002
    )
    bag = ensemble.BaggingClassifier(model.clone(), n_models=2, seed=0)
    train(bag, events)
    agreed = [x for x, _ in events if bag[0].predict_one(x) == bag[1].predict_one(x)]
    assert list(map(bag.predict_one, agreed)) == list(map(bag[0].predict_one, agreed))
    likeliest = [max(scores := model.score_one(x), key=scores.get) for x, _ in events]
    assert likeliest != [model.predict_one(x) for x, _ in events]


def test_rivers_multi_label_metrics_and_probabilities_see_the_decisions():
    model = MultiLabelClassifier(metric="micro_f1")
    events, micro = events_for(model, 500), river_metrics.multioutput.MicroAverage(river_metrics.F1())
    river_evaluate.progressive_val_score(events, model, micro)
    assert micro.get() == pytest.approx(model.stats()["value"], abs=0.003)
    for x, _ in events[:50]:
        assert {name: p[True] > 0.5 for name, p in model.predict_proba_one(x).items()} == model.predict_one(x)


@pytest.mark.parametrize(
    "inner", [cpe.Logistic(), cpe.Network(), cpe.Boosted(), tree.HoeffdingTreeClassifier()]
)
def test_a_class_may_come_late(inner):
    model, (X, y, _) = MultiClassClassifier(inner.clone()), class_rows(3000)
    is_new = (np.arange(3000) > 1500) & (X[:, 0] > 1)
    decisions = model.predict_learn_many(X, np.where(is_new, "new", y))
    assert np.mean(decisions[2500:][is_new[2500:]] == "new") > 0.6


def test_progressive_takes_a_pipeline_that_ends_in_one(either):
    either.metric = "micro_f1" if isinstance(either, MultiLabelClassifier) else "gmean"
    report = progressive(preprocessing.StandardScaler() | either, events_for(either, 1000))
    assert report.value == pytest.approx(either.stats()["value"], abs=0.03)


def test_exactly_k_labels():
    X, y, _ = label_rows(300)
    assert set(MultiLabelClassifier(k=3).predict_learn_many(X, y)[1:].sum(axis=1)) == {3}


def test_every_form_of_labels_is_the_same():
    X, y, _ = label_rows(200)
    y[0] = True
    lists = [row.nonzero()[0].tolist() for row in y]
    forms = [y, y.astype(int).tolist(), sparse.csr_array(y), lists, list(map(set, lists)), pd.DataFrame(y)]
    models = [MultiLabelClassifier() for _ in forms]
    for model, form in zip(models, forms, strict=True):
        model.learn_many(X, form)
    assert all(state_of(model) == state_of(models[0]) for model in models)


def test_a_frame_gets_answers_with_its_index():
    X, y, _ = class_rows(100)
    frame, model = pd.DataFrame(X, index=range(5, 105), columns=list("abcd")), MultiClassClassifier()
    model.learn_many(frame, pd.Series(y))
    assert model.predict_many(frame).index.equals(frame.index)
    assert model.predict_proba_many(frame).idxmax(axis=1).tolist() == model.predict_many(frame).tolist()
    assert set(model.predict_proba_many(frame)) == set(NAMES)


def test_two_classes_do_as_well_as_the_binary_classifier():
    X, y = linear_rows(8000)
    many, binary = MultiLabelClassifier(), ocmo.ThresholdClassifier()
    assert progressive(many, (X, y[:, None])).value == pytest.approx(
        progressive(binary, (X, y)).value, abs=0.01
    )


def test_a_column_of_ids_is_refused():
    model = MultiClassClassifier()
    with refused(model, "limit of 1,000 classes"):
        model.learn_many(np.ones((5000, 1)), np.arange(5000))
    with pytest.warns(UserWarning, match="column of ids"):
        model.learn_many(np.ones((300, 1)), np.arange(300))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: MultiClassClassifier(metric="recall@precision=0.5"), "no goal"),
        (lambda: MultiClassClassifier(rule=thresholds.OCMO()), "OMMA"),
        (lambda: MultiLabelClassifier(metric="cost@a>b=2"), "for classes"),
        (lambda: MultiLabelClassifier(k=0), "k"),
        (lambda: MultiClassClassifier().learn_one({}, ["a", "b"]), "MultiLabelClassifier"),
    ],
)
def test_what_cannot_work_is_refused(build, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        build()


def test_a_fitted_scorer_of_many_classes():
    from sklearn.linear_model import LogisticRegression

    X, y, _ = class_rows(3000)
    scorer = LogisticRegression().fit(X[:1000], y[:1000])
    model, likeliest = MultiClassClassifier(cpe.Fitted(scorer), "hmean"), scorer.predict(X[1000:])
    model.learn_many(X[1000:], y[1000:])
    assert model.confusion["phish"].recall > 0.2 + np.mean(likeliest[y[1000:] == "phish"] == "phish")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_fitted_scorers_margins_become_probabilities(n_classes):
    from sklearn.svm import LinearSVC

    X = np.random.default_rng(0).normal(size=(200, n_classes))
    scorer = LinearSVC().fit(X, X.argmax(axis=1))
    margins = scorer.decision_function(X[:1])[0]
    margins = np.array([-margins, margins]) if n_classes == 2 else margins
    scores = cpe.Fitted(scorer).class_scores(dict(enumerate(X[0])), range(n_classes))
    assert scores == pytest.approx(1 / (1 + np.exp(-margins)))


def fuzz():
    runs = []
    for template in COMPILED[:4] + COMPILED[6:7]:
        trained, (X, y) = template.clone(), rows_for(template, 200)
        trained.learn_many(X, y)
        runs.append(0)
        for restored in restored_copies(trained):
            restored.learn_many(X, y)
            runs[-1] += 1
    return min(runs)


@pytest.mark.slow
def test_no_saved_state_leads_a_kernel_out_of_bounds():
    assert int(with_bounds_checks(__name__, fuzz)) > 10

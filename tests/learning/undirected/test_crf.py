import itertools

import numpy as np
import pytest
from scipy import optimize, special

import ppl

LABELS, NAMES = ("B", "I", "O"), ("a", "b", "c", "size")


def corpus(seed):
    generator, sequences, labels = np.random.default_rng(seed), [], []
    for length in (3, 1, 0, 4, 2, 4, 3):
        sequences.append(
            [{"abc"[generator.integers(3)]: True, "size": generator.normal()} for _ in range(length)]
        )
        labels.append([LABELS[code] for code in generator.integers(3, size=length)])
    return sequences, labels


def counts(sequence, labelling):
    """Of each attribute under each label, and then of each transition."""
    table, codes = np.zeros((7, 3)), [LABELS.index(label) for label in labelling]
    for item, code in zip(sequence, codes, strict=True):
        table[:4, code] += [item.get(name, 0) for name in NAMES]
    for before, after in itertools.pairwise(codes):
        table[4 + before, after] += 1
    return table.ravel()


def every_labelling(sequence):
    labellings = list(itertools.product(LABELS, repeat=len(sequence)))
    return labellings, np.array([counts(sequence, each) for each in labellings])


def weights_of(crf):
    order = [crf.labels.index(label) for label in LABELS]
    rows = crf.weights[[crf.attributes[name] for name in NAMES]]
    return np.vstack([rows, crf.transitions[order]])[:, order].ravel()


@pytest.mark.parametrize("all_pairs", [False, True])
def test_the_fit_is_the_optimum_of_the_enumerated_likelihood(all_pairs):
    sequences, labels = corpus(0)
    seen, tables = sum(map(counts, sequences, labels)), [every_labelling(each)[1] for each in sequences]
    active = all_pairs | (seen != 0)

    def log_likelihood(weights):
        return seen @ weights - sum(special.logsumexp(table @ weights) for table in tables)

    best = optimize.minimize(lambda x: 0.3 * x @ x - log_likelihood(x * active), np.zeros(21)).x
    crf = ppl.CRF.fit(sequences, labels, l2=0.3, all_pairs=all_pairs)
    assert not (seen != 0).all()
    assert weights_of(crf) == pytest.approx(best, abs=1e-3)
    assert crf.log_likelihood(sequences, labels) == pytest.approx(log_likelihood(weights_of(crf)))


def test_labels_and_marginals_are_those_of_enumeration_in_any_batches(monkeypatch):
    monkeypatch.setattr("ppl.learning.undirected.crf._BATCH_ITEMS", 5)
    crf, (sequences, _) = ppl.CRF.fit(*corpus(0), l2=0.3), corpus(1)
    sequences[0][0]["never seen"] = "before"
    for sequence, path, probs in zip(
        sequences, crf.predict(sequences), crf.marginals(sequences), strict=True
    ):
        labellings, table = every_labelling(sequence)
        chances = special.softmax(table @ weights_of(crf))
        assert tuple(path) == labellings[chances.argmax()]
        for column, label in enumerate(crf.labels):
            assert probs[:, column] == pytest.approx(chances @ (np.array(labellings, str) == label))
    assert crf.predict([]) == [] and crf.predict([[]]) == [[]]


def test_lists_and_mappings_name_the_same_attributes():
    listed = ppl.CRF.fit([[["word:the", "first"], ["word:cat", "ends:t"], []]], [LABELS])
    mapped = ppl.CRF.fit([[{"word": "the", "first": True}, {"word": "cat", "ends": ["t"]}, {}]], [LABELS])
    assert listed.attributes == mapped.attributes
    assert listed.weights == pytest.approx(mapped.weights)


@pytest.mark.parametrize(
    ("sequences", "labels", "message"),
    [
        ([["the", "cat"]], [["D", "N"]], "attributes, but found 'the'"),
        ([[["a"], ["b"]]], [["D"]], "Sequence 0 has 2 items"),
        ([[["a"]]], [["D"], ["N"]], "labels for 2"),
        ([[["a"]]], [[None]], "Label each item"),
        ([[{"size": np.nan}]], [["D"]], "'size'"),
        ([], [], "no labelled item"),
    ],
)
def test_malformed_data_is_named(sequences, labels, message):
    with pytest.raises(ppl.DataError, match=message):
        ppl.CRF.fit(sequences, labels)

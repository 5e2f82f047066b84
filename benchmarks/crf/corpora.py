"""Synthetic tagged text: labels follow a Markov chain, and each label has Zipf-distributed words."""

from typing import NamedTuple

import numpy as np

Corpus = tuple[list[list[list[str]]], list[list[str]]]


class Case(NamedTuple):
    sentences: int
    labels: int
    words: int

    def build(self) -> tuple[Corpus, Corpus]:
        """Sentences to learn from, and a quarter as many to label."""
        generator = np.random.default_rng(0)
        moves = generator.dirichlet(np.full(self.labels, 0.3), self.labels).cumsum(1)
        affinities = generator.gamma(1.5 / self.labels, size=(self.labels, self.words)) + 1e-9
        words = (affinities / np.arange(10, self.words + 10)).cumsum(1)
        words /= words[:, -1:]
        sequences, labels = [], []
        for length in 1 + generator.poisson(generator.gamma(4, 5, self.sentences * 5 // 4)):
            path = [generator.integers(self.labels)]
            for level in generator.random(length - 1):
                path.append(np.searchsorted(moves[path[-1], :-1], level))
            text = [np.searchsorted(words[label], generator.random()) for label in path]
            sequences.append(_attributes(text))
            labels.append([f"tag{label}" for label in path])
        cut = self.sentences
        return (sequences[:cut], labels[:cut]), (sequences[cut:], labels[cut:])


def _attributes(text: list[int]) -> list[list[str]]:
    """For each word and its neighbours, the word itself and coarser classes, as suffixes and shapes are."""
    padded = [-1, *text, -1]
    return [
        ["bias"]
        + [
            name
            for side, word in enumerate(padded[at : at + 3])
            for name in (f"word{side}={word}", f"suffix{side}={word % 499}", f"shape{side}={word % 7}")
        ]
        for at in range(len(text))
    ]


CASES = {
    "200 sentences, 5 labels": Case(200, 5, 1000),
    "1,000 sentences, 9 labels": Case(1000, 9, 5000),
    "3,000 sentences, 9 labels": Case(3000, 9, 12000),
    "300 sentences, 45 labels": Case(300, 45, 3000),
}

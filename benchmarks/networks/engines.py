"""Each library as its users would call it. An asker takes evidence and gives each name's marginal."""

from collections.abc import Callable
from typing import Any

Asker = Callable[[dict[str, str]], dict[str, Any]]


class Ppl:
    variants = (None,)

    def __init__(self) -> None:
        import ppl

        self.ppl = ppl

    def read(self, path: str) -> Any:
        return self.ppl.read(path)

    def load(self, path: str, tables: dict) -> Any:
        return self.read(path)

    def asker(self, model: Any, names: list[str], variant: None) -> Asker:
        infer = self.ppl.infer
        return lambda evidence: infer(model, given=evidence).marginals(names)


class PyAgrum:
    """LazyPropagation, kept between queries so that it redoes only what the new evidence touches."""

    variants = ("targets set", "no targets")

    def __init__(self) -> None:
        import pyagrum

        self.gum = pyagrum

    def read(self, path: str) -> Any:
        return self.gum.loadBN(path)

    def load(self, path: str, tables: dict) -> Any:
        return self.read(path)

    def asker(self, model: Any, names: list[str], variant: str) -> Asker:
        inference = self.gum.LazyPropagation(model)
        if variant == "targets set":
            inference.setTargets(set(names))
        nodes = [(name, model.idFromName(name)) for name in names]

        def ask(evidence: dict[str, str]) -> dict:
            inference.updateEvidence(evidence)
            inference.makeInference()
            return {name: inference.posterior(node) for name, node in nodes}

        return ask


class Pgmpy:
    """Variable elimination for one name at a time, since several together would make it build their joint."""

    variants = (None,)

    def __init__(self) -> None:
        from pgmpy.factors.discrete import TabularCPD
        from pgmpy.inference import VariableElimination
        from pgmpy.models import DiscreteBayesianNetwork
        from pgmpy.readwrite import BIFReader

        self.classes = TabularCPD, DiscreteBayesianNetwork
        self.reader, self.elimination = BIFReader, VariableElimination

    def read(self, path: str) -> Any:
        return self.reader(path).get_model()

    def load(self, path: str, tables: dict) -> Any:
        """Built from the tables, to spare the time that its reader takes."""
        import numpy as np

        table, network = self.classes
        model = network([(parent, name) for name, (_, parents, _) in tables.items() for parent in parents])
        model.add_nodes_from(tables)
        for name, (states, parents, probs) in tables.items():
            labels = {each: tables[each][0] for each in (name, *parents)}
            values, counts = np.reshape(probs, (-1, len(states))).T, np.shape(probs)[:-1]
            model.cpds.append(table(name, len(states), values, parents or None, counts or None, labels))
        return model

    def asker(self, model: Any, names: list[str], variant: None) -> Asker:
        query = self.elimination(model).query
        return lambda evidence: {name: query([name], evidence, show_progress=False).values for name in names}


ENGINES = {"ppl": Ppl, "pyAgrum": PyAgrum, "pgmpy": Pgmpy}

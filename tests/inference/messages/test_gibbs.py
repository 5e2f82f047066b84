import json

import numpy as np
import pytest

import ppl
from ppl import Network
from ppl.inference import runner
from ppl.inference.exact import limits
from ppl.inference.gibbs import blocks, sweeps

SINGLY = ppl.Gibbs(blocks=False)


@pytest.fixture
def no_whole_block(monkeypatch):
    """Makes small graphs stand in for wide ones."""
    monkeypatch.setattr(sweeps, "_MOST_WHOLE", 1)
    monkeypatch.setattr(blocks, "_LARGEST_TABLE", 8)


def grid(side, table, lean=1.0):
    names = np.array([[f"x{row}_{column}" for column in range(side)] for row in range(side)])
    pairs = np.r_[
        np.c_[names[1:].ravel(), names[:-1].ravel()], np.c_[names[:, 1:].ravel(), names[:, :-1].ravel()]
    ]
    factors = [(["x0_0"], [1, lean]), *((pair, table) for pair in pairs.tolist())]
    return Network.from_factors(dict.fromkeys(names.ravel().tolist(), (0, 1)), factors)


@pytest.mark.parametrize("seed", range(3))
def test_single_updates_find_the_marginals(seed, random_field, worst_error):
    network = random_field(seed, count=9, extra=5, scale=0.7)
    posterior = ppl.infer(network, given={"x1": 0}, engine=SINGLY, seed=seed)
    assert (
        worst_error(posterior, ppl.infer(network, given={"x1": 0})) < 4.5 * posterior.diagnostics.mcse < 0.02
    )
    assert posterior.diagnostics.r_hat < 1.05 and posterior.diagnostics.ess > 400


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_blocks_cross_zeros(seed, random_field, worst_error, no_whole_block):
    network = random_field(seed, count=9, extra=4, zeros=0.12, scale=0.5)
    posterior = ppl.infer(network, engine=ppl.Gibbs(), seed=seed)
    assert "tied variables" in posterior.explain()
    assert worst_error(posterior, ppl.infer(network)) < 0.02


def test_independent_draws_of_rare_states_need_one_stretch():
    names = [f"x{at}" for at in range(20)]
    links = [(names[at : at + 2], [[1, 1e-3], [1e-3, 0.9]]) for at in range(19)]
    chain = Network.from_factors(dict.fromkeys(names, (0, 1)), [*links, (["x0"], [1, 0.1])])
    assert ppl.infer(chain, engine=ppl.Gibbs(), seed=0).diagnostics.sweeps <= 8


def test_averaged_conditionals_beat_the_draws():
    posterior = ppl.infer(grid(3, [[1.1, 1], [1, 1.1]]), engine=SINGLY, seed=0)
    assert abs(posterior.mean("x1_1") - 0.5) < 0.002 < 0.5 / np.sqrt(posterior.draws("x1_1").size)


def test_a_stuck_run_names_what_ties_it():
    with pytest.warns(ppl.ConvergenceWarning, match=r"disagree on 'x0_0'.*zeros that tie"):
        posterior = ppl.infer(grid(2, np.eye(2), lean=3), engine=SINGLY, seed=0)
    assert not posterior.diagnostics.ok
    assert ppl.infer(grid(2, np.eye(2), lean=3), engine=ppl.Gibbs(), seed=0).mean("x1_1") == pytest.approx(
        0.75, abs=0.015
    )


def test_a_lone_chain_that_cannot_move_says_so():
    with pytest.warns(ppl.ConvergenceWarning, match="kept every chain from some states"):
        ppl.infer(grid(2, np.eye(2)), engine=ppl.Gibbs(chains=1, sweeps=100, blocks=False), seed=0)


def test_modes_that_no_sweep_crosses_are_reported():
    with pytest.warns(ppl.ConvergenceWarning, match="disagree"):
        ppl.infer(grid(6, [[20, 1], [1, 20]], lean=5), engine=ppl.Gibbs(sweeps=500, blocks=False), seed=0)


def test_a_narrow_mode_that_holds_the_mass_is_not_overlooked():
    names, table = [f"x{at}" for at in range(19)], np.ones((2,) * 19)
    table[(1, 0) * 9 + (1,)] = 2.0**24  # 97% of the mass, where no random start leads
    needle = Network.from_factors(dict.fromkeys(names, (0, 1)), [(names, table)])
    with pytest.warns(ppl.ConvergenceWarning, match="mode of their own"):
        ppl.infer(needle, engine=ppl.Gibbs(sweeps=40, blocks=False), seed=0)


def test_an_orderly_state_of_no_mass_raises_no_alarm():
    names = [f"x{at}" for at in range(40)]
    pairs = [([a, b], np.exp(0.17 * np.eye(2))) for a in names for b in names if a < b]
    leaning = Network.from_factors(dict.fromkeys(names, (0, 1)), pairs + [([a], [1, 20]) for a in names])
    assert ppl.infer(leaning, engine=SINGLY, seed=0).mean("x0") > 0.99  # though all zeros is a trap


def test_every_draw_obeys_hard_constraints():
    posterior = ppl.infer(grid(5, [[1, 1], [1, 0]]), engine=SINGLY, seed=0)
    assert (posterior.draws("x2_2") + posterior.draws("x2_3")).max() == 1


@pytest.mark.parametrize("with_blocks", [True, False])
def test_the_layout_of_draws_is_as_asked(with_blocks):
    engine = ppl.Gibbs(draws=301, chains=3, tolerance=0.05, blocks=with_blocks)
    posterior = ppl.infer(grid(2, [[2, 1], [1, 2]]), engine=engine, seed=0)
    assert posterior.draws("x0_0").shape == (3, 301)
    assert posterior.summary()["r_hat"].max() < 1.05
    for ask in (posterior.mode, lambda: posterior.log_evidence):
        with pytest.raises(ppl.ModelError, match="BeliefPropagation"):
            ask()


def test_threads_do_not_change_the_answer(monkeypatch):
    network, engine, found = grid(20, [[1.2, 1], [1, 1.2]]), ppl.Gibbs(blocks=False), []
    for cores in 1, 3:
        monkeypatch.setattr(runner, "available_cores", lambda cores=cores: cores)
        found.append(ppl.infer(network, engine=engine, seed=1).marginal("x3_3"))
    assert found[0] == found[1]


@pytest.mark.parametrize("name", ["alarm", "pigs"])
def test_published_networks(name, shared_data):
    network = ppl.read(shared_data / "networks" / f"{name}.bif.gz")
    query = json.loads((shared_data / "networks" / f"{name}.ref.json").read_text())["queries"][-1]
    posterior = ppl.infer(network, given=query["evidence"], engine=ppl.Gibbs(), seed=0)
    for variable, marginal in query["marginals"].items():
        assert posterior.marginal(variable) == pytest.approx(marginal, abs=0.02)


@pytest.fixture
def wide(monkeypatch, no_whole_block):
    """Sixteen roots with a seen child for each pair, on a machine that is too small for their joint."""
    monkeypatch.setattr(limits, "physical_memory", lambda: 2**18)
    roots = "abcdefghijklmnop"
    nodes = {name: ppl.Table([0, 1], [], [0.5, 0.5]) for name in [*roots, "apart"]}
    agreement = [[[0.4, 0.6], [0.5, 0.5]], [[0.5, 0.5], [0.4, 0.6]]]
    weak = np.array(agreement) / 4 + 0.375
    pairs = {a + b: ppl.Table([0, 1], [a, b], weak) for a in roots for b in roots if a < b}
    pairs["ab"] = ppl.Table([0, 1], ["a", "b"], agreement)
    return Network(nodes | pairs).condition(dict.fromkeys(pairs, 1))


def test_only_the_questions_that_do_not_fit_are_sampled(wide):
    posterior = ppl.infer(wide, seed=0)
    assert posterior.marginal("apart") == {0: 0.5, 1: 0.5} and "Gibbs" not in posterior.explain()
    assert posterior.marginal("a")[1] == pytest.approx(0.5, abs=0.02)
    assert "too large for exact inference" in posterior.explain() and posterior.diagnostics.r_hat < 1.05
    assert posterior.mean("b") == pytest.approx(0.5, abs=0.02)
    assert posterior.marginal("apart") == {0: 0.5, 1: 0.5} and posterior.draws("a").ndim == 2
    for ask in (posterior.mode, ppl.infer(wide, engine=ppl.Exact()).marginals):
        with pytest.raises(ppl.TooLarge):
            ask()


@pytest.mark.parametrize("engine", [None, ppl.Gibbs()])
def test_a_wide_network_predicts(engine, wide, monkeypatch):
    if engine:
        monkeypatch.undo()  # its draws need the memory
    posterior = ppl.infer(wide, engine=engine, seed=0)
    assert ppl.query(posterior, "P(ab=1 | do(a=1))") == pytest.approx(0.55, abs=0.015)
    informed = posterior.predict(do={"a": 1}, given={"ab": 1})
    assert informed.mean("b") == pytest.approx(6 / 11, abs=0.015) and "Gibbs" in informed.explain()
    assert informed.marginals().keys() <= set(wide.variables)


def test_too_many_runs_to_enumerate_are_weighed(monkeypatch):
    def flips():
        count = 0
        while ppl.sample(f"tails {count}", ppl.dist.Bernoulli(0.3)):
            count += 1
        ppl.observe("seen", ppl.dist.Bernoulli(0.9 if count else 0.3), 1)

    brief = ppl.Enumerate(budget=5)
    monkeypatch.setattr("ppl.inference.exact.engine.Enumerate", lambda: brief)
    posterior = ppl.infer(flips, seed=0)
    assert "Importance sampling was used instead" in posterior.explain()
    assert posterior.mean("tails 0") == pytest.approx(0.27 / 0.48, abs=0.03)

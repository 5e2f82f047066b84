import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppl
from ppl import dist
from ppl.cli import main
from ppl.results.packing import Packer, unpack


@pytest.fixture(scope="module")
def saved(fitted, tmp_path_factory):
    fitted.save(path := tmp_path_factory.mktemp("saved") / "fit.nc")
    return path


def test_a_saved_posterior_comes_back_whole(fitted, saved, tmp_path):
    ppl.load(saved).save(tmp_path / "again.nc")
    for loaded in map(ppl.load, (saved, tmp_path / "again.nc")):
        pd.testing.assert_frame_equal(loaded.summary(), fitted.summary())
        assert loaded.variables == fitted.variables and loaded.explain() == fitted.explain()
        assert loaded.diagnostics.ok and loaded.diagnostics.r_hat == fitted.diagnostics.r_hat
        assert loaded.record["seed"] == 0 and loaded.record["settings"]["draws"] == 400
        assert loaded.to_arviz().identical(fitted.to_arviz())


def test_with_its_model_it_predicts_as_before(fitted, saved, model):
    new = {"town": ["Hull", "York"], "years": [0.0, 2.0]}
    assert np.array_equal(ppl.load(saved, model).predict(new).draws("pay"), fitted.predict(new).draws("pay"))
    with pytest.raises(ppl.ModelError, match="model="):
        ppl.load(saved).predict(new)
    with pytest.raises(ppl.ModelError, match=r"not the model.*'level'"):
        ppl.load(saved, lambda town, years, pay: ppl.sample("slope", dist.Normal(0, 1)))
    with pytest.raises(ppl.ModelError, match=r"not the model.*'pay'"):
        ppl.load(saved, lambda town, years, pay: model(town, 2 * years, pay))


def test_exact_answers_stay_exact(lawn, tmp_path):
    exact = ppl.infer(lawn, given={"<b>wet": "yes"}, seed=0)
    exact.save(tmp_path / "exact.nc")
    loaded = ppl.load(tmp_path / "exact.nc")
    assert loaded.marginals() == exact.marginals() and loaded.log_evidence == exact.log_evidence
    assert ppl.query(loaded, "P(rain=yes)") == pytest.approx(14 / 22, abs=1e-12)
    assert np.array_equal(loaded.draws("rain"), exact.draws("rain"))


def chain_network(length, stay=0.9):
    links = {
        f"v{at}": ppl.Table(["a", "b"], [f"v{at - 1}"], [[stay, 1 - stay], [0.3, 0.7]])
        for at in range(1, length)
    }
    return ppl.Network({"v0": ppl.Table(["a", "b"], [], [0.4, 0.6])} | links)


def test_a_small_exact_posterior_keeps_its_joint(tmp_path):
    (exact := ppl.infer(chain_network(5), given={"v4": "a"})).save(tmp_path / "small.nc")
    loaded, text = ppl.load(tmp_path / "small.nc"), "P(v0=a | v2=b, v4=a)"
    assert loaded.marginal("v0", "v3", "v4") == pytest.approx(exact.marginal("v0", "v3", "v4"), abs=1e-12)
    assert ppl.query(loaded, text) == pytest.approx(ppl.query(exact, text), abs=1e-12)
    assert loaded.mode().values == exact.mode().values
    assert loaded.mode().log_prob == pytest.approx(exact.mode().log_prob)


def test_a_large_one_needs_its_model_and_never_passes_draws_off_as_exact(tmp_path):
    (exact := ppl.infer(chain_network(17), given={"v4": "a"})).save(path := tmp_path / "large.nc")
    assert ppl.query(ppl.load(path), "P(v0 != a)") == pytest.approx(exact.marginal("v0")["b"], abs=1e-12)
    for question in (
        lambda each: each.marginal("v0", "v1")["b", "a"],
        lambda each: ppl.query(each, "P(v0=a | v1=b)"),
    ):
        with pytest.warns(ppl.ConvergenceWarning, match="only from draws"):
            assert question(ppl.load(path)) == pytest.approx(question(exact), abs=0.06)
        assert question(ppl.load(path, chain_network(17))) == pytest.approx(question(exact), abs=1e-12)
    with pytest.raises(ppl.ModelError, match="not the model"):
        ppl.load(path, chain_network(17, stay=0.8))


def test_rows_are_saved_though_one_is_impossible(tmp_path):
    rows = ppl.infer_rows(chain_network(3, stay=1), {"v0": ["a", "b"], "v1": ["b", "b"]}, ["v2"])
    rows.save(tmp_path / "rows.nc")
    loaded = ppl.load(tmp_path / "rows.nc")
    np.testing.assert_allclose(loaded.marginal("v2")["b"], [np.nan, 0.7])
    draws = loaded.to_arviz().posterior["v2"]
    assert draws.identical(rows.to_arviz().posterior["v2"]) and set(loaded.draws("v2")[0, :, 0]) == {None}
    np.testing.assert_allclose(draws.mean(("chain", "draw")), [np.nan, 0.7], atol=0.03)


def test_many_scalar_sites_share_a_variable(tmp_path, monkeypatch):
    monkeypatch.setattr("ppl.results.files._MOST_SCALARS", 2)
    (exact := ppl.infer(chain_network(6), given=dict.fromkeys(["v3", "v4", "v5"], "b"), seed=0)).save(
        tmp_path / "new.nc"
    )
    assert ppl.load(tmp_path / "new.nc").to_arviz().identical(exact.to_arviz())
    with xr.open_datatree(tmp_path / "new.nc") as tree:
        assert np.array_equal(tree.posterior["site_value"].sel(site="v1"), exact.values("v1"))


def test_an_intervention_that_is_code_must_be_given_again(tmp_path):
    def chain():
        ppl.sample("b", dist.Bernoulli(0.1 + 0.8 * ppl.sample("a", dist.Bernoulli(0.5))))

    do = {"a": dist.Bernoulli(0.9)}
    ppl.infer(chain, do=do).save(tmp_path / "do.nc")
    with pytest.raises(ppl.ModelError, match=r"`do`.*'a'"):
        ppl.load(tmp_path / "do.nc", chain)
    assert ppl.load(tmp_path / "do.nc", chain, do=do).update(given={"b": 1}).mean("a") == pytest.approx(
        81 / 82
    )


def test_plain_values_survive_packing():
    cells = np.array(["a", None, 2], object)
    value = {
        ("k", 1): [np.float32(2), np.arange(6).reshape(2, 3), cells, np.datetime64("2020-02-03"), -np.inf]
    }
    value |= {None: ppl.at(slice(2), ppl.Likelihood({"x": 1.0})), "empty": np.zeros((0, 2)), "on": True}
    packed = json.loads(json.dumps((packer := Packer()).pack(value)))
    assert repr(unpack(packed, np.frombuffer(packer.buffer, np.uint8))) == repr(value)


@pytest.mark.parametrize("version", [1, 2])
def test_every_released_format_opens(version, model):
    loaded = ppl.load(Path(__file__).parent / "saved" / f"format_{version}.nc", model)
    assert loaded.draws("level").shape == (2, 5, 3) and loaded.variables["level"].axes[0].labels[1] == "York"
    assert loaded.draws("slope")[0, 0] == 0.7827285832733225 and not loaded.diagnostics.ok
    assert set(loaded.to_arviz().children) >= {"log_likelihood", "posterior_predictive", "sample_stats"}


def test_a_damaged_or_foreign_file_is_named(saved, fitted, tmp_path):
    content, path = saved.read_bytes(), tmp_path / "bad.nc"
    draw = fitted.draws("slope")[1, 7].tobytes()
    for damaged in (content[: len(content) // 2], b"", b"a,b\n1,2\n", content.replace(draw, bytes(8))):
        path.write_bytes(damaged)
        with pytest.raises(ppl.ParseError, match=r"bad\.nc: The file is damaged"):
            ppl.load(path)
    for attrs, message in (({}, "not saved by ppl"), ({"ppl_format_version": 99}, "version 99")):
        xr.Dataset({"x": ("t", [1])}, attrs=attrs).to_netcdf(path, engine="h5netcdf")
        with pytest.raises(ppl.ParseError, match=message):
            ppl.load(path)


def test_a_full_disk_leaves_the_earlier_file(lawn, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "fit.nc").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ppl.DataError, match="No space"):
        ppl.infer(lawn).save(path)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_the_command_line_saves_plots_and_reads_back(lawn, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, "--json"])
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    lawn.write("lawn.xmlbif")
    first = run("infer", "lawn.xmlbif", "--given", "<b>wet=yes", "--out", "fit.nc", "--plot", "fit.svg")
    assert run("summary", "fit.nc") == first and "0.636" in Path("fit.svg").read_text()
    assert run("query", "fit.nc", "P(rain=yes)")["value"] == pytest.approx(14 / 22, abs=1e-12)

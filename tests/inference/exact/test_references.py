"""Real networks against answers that other programs computed."""

import json

import pytest

import ppl

NETWORKS = (
    "alarm andes asia barley diabetes earthquake hepar2 insurance link munin munin1 munin3 pathfinder pigs "
    "sachs survey"
)


def check(path, reference):
    network = ppl.read(path)
    log_z = reference["queries"][0].get("log_z", 0.0)
    for query in reference["queries"] + reference["interventions"]:
        posterior = ppl.infer(network, given=query["evidence"], do=query.get("do"))
        marginals = posterior.marginals(query["marginals"])
        for name, expected in query["marginals"].items():
            assert marginals[name] == pytest.approx(expected, abs=1e-9), (path.name, name)
        if "log_evidence" in query:
            assert posterior.log_evidence - log_z == pytest.approx(query["log_evidence"], abs=1e-9), path.name
            assert posterior.mode().log_prob - log_z == pytest.approx(query["mpe_log_prob"], abs=1e-9), (
                path.name
            )


@pytest.mark.parametrize("name", NETWORKS.split())
def test_repository_networks_match_their_references(shared_data, name):
    folder = shared_data / "networks"
    check(folder / f"{name}.bif.gz", json.loads((folder / f"{name}.ref.json").read_text()))


@pytest.mark.parametrize("suffix", ["bif", "net", "uai", "xdsl", "xmlbif"])
def test_files_of_every_format_match_their_references(shared_data, suffix):
    paths = sorted((shared_data / "formats").glob(f"*.{suffix}"))
    references = {path: json.loads(path.with_suffix(".ref.json").read_text()) for path in paths}
    without_decisions = [path for path in paths if "queries" in references[path]]
    assert without_decisions
    for path in without_decisions:
        check(path, references[path])


def test_few_targets_fit_where_all_marginals_do_not(shared_data):
    network = ppl.read(shared_data / "networks" / "barley.bif.gz")
    query = json.loads((shared_data / "networks" / "barley.ref.json").read_text())["queries"][0]
    posterior = ppl.infer(network, engine=ppl.Exact(max_bytes=10**6))
    with pytest.raises(ppl.TooLarge):
        posterior.marginals()
    assert posterior.marginal("nmin") == pytest.approx(query["marginals"]["nmin"], abs=1e-9)

"""`eqsat extract`, `eqsat saturate` and `opt --choices`."""

import json

import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.extraction import example_arguments

# The root is 1 + 10 by the shared class, or 5 alone. But the second root needs that class anyway.
EGRAPH = {
    "nodes": {
        "sum": {"op": "+", "cost": 1, "eclass": "top", "children": ["big", "big"]},
        "alone": {"op": "é", "cost": 5, "eclass": "top", "children": []},
        "big": {"op": "x", "cost": 10.0, "eclass": "shared", "children": []},
    },
    "root_eclasses": ["top", "shared"],
}


def with_node(**changes):
    return {**EGRAPH, "nodes": {**EGRAPH["nodes"], "big": {**EGRAPH["nodes"]["big"], **changes}}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_extract_prints_choices_cost_and_proof(tmp_path, capsys, encoding):
    path = tmp_path / "egraph.json"
    path.write_text(json.dumps(EGRAPH, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert main(["extract", str(path), "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer["choices"] == {"top": "sum", "shared": "big"}
    assert (answer["cost"], answer["lower_bound"], answer["optimal"]) == (11, 11, True)
    assert main(["extract", str(path), "--extractor", "tree"]) == 0
    assert capsys.readouterr().out.startswith("cost 15 ")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"nodes":\n {,}}', "egraph.json:2:3: not JSON"),
        ("", "not JSON"),
        ([], "expected a JSON object"),
        ({"root_eclasses": ["a"]}, "needs `nodes`"),
        ({"nodes": EGRAPH["nodes"]}, "needs `root_eclasses`"),
        ({**EGRAPH, "root_eclasses": ["other"]}, "root e-class 'other' has no node"),
        ({**EGRAPH, "version": 2}, "needs a newer eqsat"),
        (with_node(eclass=None), "node 'big' has no `eclass`"),
        (with_node(cost=-1), "node 'big' costs -1"),
        (with_node(cost=float("nan")), "node 'big' costs nan"),
        (with_node(cost="1"), "node 'big' costs '1'"),
        (with_node(children=["top"]), "the child 'top', which is no node's id"),
        (with_node(children="sum"), "must be a list"),
        (with_node(children=["big"]), "'shared' has no choice without a cycle"),
    ],
)
def test_a_malformed_egraph_is_refused(tmp_path, capsys, content, message):
    path = tmp_path / "egraph.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    assert main(["extract", str(path)]) == 2
    assert message in capsys.readouterr().err


@pytest.fixture
def exported(examples, tmp_path, capsys):
    """A program, its e-graph as JSON, and an extractor's answer for that."""
    source, path = str(examples / "slice_of_generic_offset.mlir"), str(tmp_path / "egraph.json")
    assert main(["saturate", source, "-o", path]) == 0
    assert main(["extract", path, "--extractor", "ilp", "--json"]) == 0
    return source, json.loads((tmp_path / "egraph.json").read_text()), capsys.readouterr().out


def bring_back(source, choices, folder, *options):
    (folder / "choices.json").write_text(choices)
    output = ["-o", str(folder / "out.mlir")]
    return main(["opt", source, "--choices", str(folder / "choices.json"), *output, *options])


def test_outside_choices_come_back_as_programs_that_run(exported, tmp_path):
    source, egraph, answer = exported
    assert {node["eclass"].split(".")[1] for node in egraph["nodes"].values()} == {
        "stored",
        "fused",
    }
    # An outside extractor that takes the first node whose children are ready, whatever it costs.
    nodes, naive = egraph["nodes"], {}
    for _ in nodes:
        for name, node in nodes.items():
            if all(nodes[child]["eclass"] in naive for child in node["children"]):
                naive.setdefault(node["eclass"], name)
    program, texts = eqsat.load(source), set()
    arguments = example_arguments(program, source.replace(".mlir", ".json"))
    for choices in (answer, json.dumps(naive)):
        assert bring_back(source, choices, tmp_path) == 0
        texts.add((tmp_path / "out.mlir").read_text())
        actual = eqsat.evaluate(eqsat.load(tmp_path / "out.mlir"), *arguments)
        np.testing.assert_array_equal(actual, eqsat.evaluate(program, *arguments))
    assert len(texts) == 2


def test_choices_that_do_not_fit_are_refused(exported, tmp_path, capsys):
    source, egraph, answer = exported
    assert bring_back(source, answer, tmp_path, "--rules", "none") == 2
    assert "Choices fit only the program, rules" in capsys.readouterr().err
    assert bring_back(source, "{}", tmp_path) == 2
    assert f"needed e-class {egraph['root_eclasses'][0]!r}" in capsys.readouterr().err
    assert not (tmp_path / "out.mlir").exists()

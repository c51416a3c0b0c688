import html
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import eqsat
from eqsat.cli import main
from eqsat.explanation.steps import line_ranges

PROGRAM = """func.func @main(%x: tensor<64x64xf32>) -> tensor<2x64xf32> {
  %y = arith.mulf %x, %x : tensor<64x64xf32>

  %z = tensor.extract_slice %y[3, 0] [2, 64] [1, 1] : tensor<64x64xf32> to tensor<2x64xf32>
  return %z : tensor<2x64xf32>
}"""


@pytest.fixture
def explain(tmp_path, capsys):
    (tmp_path / "p.mlir").write_text(PROGRAM)

    def run(*options):
        assert main(["explain", str(tmp_path / "p.mlir"), *map(str, options)]) == 0
        return capsys.readouterr().out

    return run


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_a_rule_is_listed_with_its_lines_and_its_saving(explain):
    # 62 of the 64 rows need no multiply.
    text = explain("--rules", "slice_of_generic", "--cost", "flops")
    assert re.search(r"slice_of_generic +1 +-3.97 kflop +2, 4\n", text)
    assert "Slice(Generic(x0)) -> Generic(Slice(x0))" in text


def test_with_no_rules_the_input_is_kept(explain):
    assert "the input was kept" in explain("--rules", "none")


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        (["slice_of_generic"], "did fire"),
        (["slice_of_pad"], "nothing in the e-graph matches:\n  Slice(Pad("),
        (
            ["canonical_product"],
            "declined: here it needs --numerics fast, or more facts\n    such as",
        ),
        (["winograd_2x2"], "needs --numerics fast"),
        (["slice_of_generic", "--rules", "pad"], "not among the rules in use"),
        (["slice_of_generic", "--cost", "ops"], "no program that rests on it was found to be"),
        (["slice_of_generic", "--time-limit", "0"], "stopped early, at the time limit"),
    ],
)
def test_why_not(explain, options, answer, tmp_path):
    if "ops" in options:  # With two operands, slicing first takes one more op.
        two = PROGRAM.replace("%x, %x", "%x, %w").replace("(%x:", "(%w: tensor<64x64xf32>, %x:")
        (tmp_path / "p.mlir").write_text(two)
    assert answer in explain("--why-not", *options)


def test_why_not_refuses_an_unknown_rule(examples, capsys):
    assert main(["explain", str(examples / "pad_collapse.mlir"), "--why-not", "pad_of_pat"]) == 2
    assert "Did you mean pad_of_pad" in capsys.readouterr().err


def test_the_page_is_whole_and_needs_nothing_else(explain, tmp_path):
    explain("-o", tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    for heading in ("Before", "After", "Cost by kernel", "E-nodes by iteration", "time by rule"):
        assert heading in page.text
    assert "slice_of_generic" in page.text
    assert not page.tags & {"script", "link", "img"}
    links = {value for name, value in page.attributes if name in ("href", "src")}
    assert links > {"#Before0", "#After0"}
    assert links == {f"#{value}" for name, value in page.attributes if name == "id"}


def test_the_page_has_the_three_plans_and_the_mlir():
    text = Page(eqsat.optimize(eqsat.parse(PROGRAM)).to_html()).text
    assert "op by opfused, no rulesoptimized\nkernels211" in text
    assert "memory written16.4 kB512 B32x less" in text


def test_the_picture_is_svg_with_each_op_shaded_by_its_kernel(examples, tmp_path):
    given, picture = examples / "sum_of_matmul.mlir", tmp_path / "p.svg"
    rules = examples / "custom_rule.py"
    assert main(["explain", str(given), "--rules", str(rules), "-o", str(picture)]) == 0
    _, after = ElementTree.parse(picture).findall("{*}g")
    shades = {op[2].text.split()[0]: op[1].get("fill") for op in after.findall("{*}g")}
    assert shades["arg0"] == "#fff" != shades["Contract"]


def test_names_from_the_file_stay_text():
    name = "<img src=x>&</svg>"
    text = f"""util.global private @"{name}" = dense<1.0> : tensor<4xf32>
    func.func @"<b>{name}"() -> tensor<4xf32> {{
      %x = util.global.load @"{name}" : tensor<4xf32>
      return %x : tensor<4xf32>
    }}"""
    page = Page(eqsat.optimize(eqsat.parse(text, source="<i>.mlir")).to_html())
    assert not page.tags & {"img", "b", "i"}
    assert f"<i>.mlir @<b>{name}" in page.text


def test_a_notebook_shows_the_same_page():
    result = eqsat.optimize(eqsat.parse(PROGRAM))
    assert html.escape(result.to_html()) in result._repr_html_()


def test_every_example_has_a_page_with_an_anchor_for_each_kernel(examples):
    for path in sorted(examples.glob("*.mlir")):
        page = Page(eqsat.optimize(eqsat.load(path), "unit_dims,pad,slice,broadcast").to_html())
        ids = {f"#{value}" for name, value in page.attributes if name == "id"}
        assert {value for name, value in page.attributes if name == "href"} == ids, path


def test_line_ranges():
    assert line_ranges([3, 4, 5, 9]) == "3-5, 9"
    assert line_ranges([1, 3, 5, 6, 8], most=2) == "1, 3 and 3 more"

"""The e-graph as Graphviz draws it, and as a browser shows it."""

import json
import os
import shutil
import subprocess

import pytest

import eqsat
from eqsat.cli import main
from eqsat.explanation.dot import dot
from tests.explanation import products
from tests.explanation.products import chain_program, right_first

EXTENTS = 10, 10, 10, 2


def laid_out(text):
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz's dot")
    done = subprocess.run(["dot", "-Tjson"], input=text, capture_output=True, text=True, check=True)
    assert not done.stderr
    return json.loads(done.stdout)["objects"]


def drawn_text(item):
    return [step["text"] for step in item["_ldraw_"] if step["op"] == "T"]


def test_saturate_writes_graphviz(tmp_path):
    (tmp_path / "p.mlir").write_text(chain_program(*EXTENTS).to_mlir())
    options = ["--rules", products.__file__, "--cost", "flops", "-o", str(tmp_path / "g.dot")]
    assert main(["saturate", str(tmp_path / "p.mlir"), *options]) == 0
    objects = laid_out((tmp_path / "g.dot").read_text())
    [root] = [item for item in objects if item["label"].endswith("10x2xi32, a result")]
    forms = {drawn_text(objects[k])[-1]: "fillcolor" in objects[k] for k in root["nodes"]}
    assert forms == {"400 flop, from right_first": True, "400 flop, from the input": False}


def test_names_stay_text_in_graphviz():
    name = r'a\N"];&amp;\l'
    renamed = eqsat.dsl.rule(*right_first.cases[0].patterns)(right_first.cases[0].function)
    renamed.name = name
    objects = laid_out(dot(eqsat.optimize(chain_program(*EXTENTS), renamed, cost="flops")))
    assert f"400 flop, from {name}" in [drawn_text(item)[-1] for item in objects]


@pytest.mark.parametrize(("name", "warns"), [("g.foo", True), ("g.json", False), ("g", False)])
def test_an_unknown_suffix_gets_json_with_a_warning(name, warns, examples, tmp_path, capsys):
    source, path = str(examples / "sum_of_matmul.mlir"), tmp_path / name
    assert main(["saturate", source, "--rules", "none", "-o", str(path)]) == 0
    assert json.loads(path.read_text())["nodes"]
    assert ("so this is JSON" in capsys.readouterr().err) == warns


@pytest.fixture
def browser(tmp_path):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1400,1000"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in [*flags.split(), f"user-data-dir={tmp_path / 'profile'}"]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as found:
        yield found


def test_a_click_on_a_value_shows_its_alternatives(browser, tmp_path):
    def shown():
        panels = browser.find_elements("css selector", ".value")
        return [panel.text for panel in panels if panel.is_displayed()]

    result = eqsat.optimize(chain_program(*EXTENTS), right_first, cost="flops")
    notebook = f"<h1>A notebook</h1>{result._repr_html_()}"
    for name, text in [("page", result.to_html()), ("notebook", notebook)]:
        (path := tmp_path / f"{name}.html").write_text(text, encoding="utf-8")
        browser.get(path.as_uri())
        if name == "notebook":
            browser.switch_to.frame(0)
        assert shown() == []
        browser.find_elements("css selector", "svg a")[-1].click()
        [panel] = shown()
        chosen, other = panel.splitlines()[-2:]
        assert chosen.endswith("400 flop chosen right_first")
        # It needs a product of 2,000 flop, and frees one of 400.
        assert other.endswith("400 flop +1.6 kflop the input")
        browser.find_element("css selector", ".value:target tr:last-child a").click()
        [panel] = shown()
        assert "10x10xi32, 1 form" in panel and "2 kflop" in panel
        browser.find_element("link text", "Close").click()
        assert shown() == []

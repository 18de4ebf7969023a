"""The HTML report, in Firefox."""

import os
import shutil
import sys

import pytest
import torch
import torchscript
import torchvision
from selenium import webdriver
from selenium.webdriver.common.by import By

HOSTILE = [
    "</script><script>window['hacked']=1</script>",
    "<img src=x onerror=\"window['hacked']=1\">",
    '<!--<script>"DATA" ] -> { \\N &amp; $& \u2028 ünï',
    "__proto__",
]

# The pairs of neighbouring boxes that overlap, and the boxes that stick out of their module.
COUNT_COLLISIONS = """
const frame = (node) => node.querySelector(':scope > rect').getBoundingClientRect();
const overlap = (a, b) =>
  a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
const holds = (a, b) =>
  a.left <= b.left + 1 && a.right >= b.right - 1 && a.top <= b.top + 1 && a.bottom >= b.bottom - 1;
let count = 0;
for (const group of document.querySelectorAll('svg > g, .module > g')) {
  const frames = [...group.querySelectorAll(':scope > g')].map(frame);
  frames.forEach((a, i) => { count += frames.slice(0, i).filter((b) => overlap(a, b)).length; });
  if (group.parentNode.matches('.module')) count += frames.filter((a) => !holds(frame(group.parentNode), a)).length;
}
return count;
"""


@pytest.fixture(scope="module")
def browser():
    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    # The firefox on PATH is a script, which geckodriver does not take. GTK came into the environment with Graphviz.
    options.binary_location = f"{sys.base_prefix}/bin/FirefoxApp/firefox"
    environment = {**os.environ, "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib"}
    service = webdriver.FirefoxService(shutil.which("geckodriver"), env=environment)
    with webdriver.Firefox(options, service) as firefox:
        firefox.set_window_size(1280, 900)
        yield firefox


@pytest.fixture
def open_report(browser, tracefold, tmp_path):
    def run(model, *options, **expectations):
        tracefold("optimize", model, "-o", "out.pt", "--report", "report.html", *options, **expectations)
        browser.get((tmp_path / "report.html").as_uri())
        return lambda selector: browser.find_elements(By.CSS_SELECTOR, selector)

    return run


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector
    )


def layers(browser):
    cells = texts(browser, "#layers td")
    return {cells[i]: cells[i + 1 : i + 5] for i in range(0, len(cells), 5)}


def test_modules_fold_on_both_sides_and_passes_and_layers_are_listed(browser, open_report, model):
    find = open_report(model)
    assert texts(browser, "#before .module > text:not(.detail)") == ["▸ 0", "▸ 1", "▸ 2"]
    find("#before .module > rect")[1].click()
    assert texts(browser, "#before .module .op > text:not(.detail)").count("batch_norm") == 2
    assert "conv+leaky_relu" in " ".join(texts(browser, "#after .module .op title"))
    find("#fold")[0].click()
    assert not find(".module .op")

    (fold,) = (entry for entry in find("#passes details") if entry.text.startswith("FuseConvBn"))
    fold.click()
    assert "3 rewritten, 3 declined" in fold.text
    assert "is also read by 0.add" in fold.text

    kernel, before, after, error = layers(browser)["1.conv1"]
    assert "conv" in kernel
    assert float(before) > 0 < float(after)
    assert float(error) < 1e-5


def test_the_layers_show_where_a_wrong_rewrite_begins(browser, open_report, model, plugin):
    open_report(model, "--plugin", plugin("wrong_pass"), "--passes", "FuseConvBn,DropLeak", status=1)
    assert "Verification failed" in texts(browser, "#summary")[0]
    errors = {path: float(cells[-1].lstrip("* ")) for path, cells in layers(browser).items() if cells[-1]}
    assert next(path for path, error in errors.items() if error > 1e-3) == "1.act"


def test_hostile_names_stay_text(browser, open_report, tmp_path):
    escaped = (name.replace("\\", "\\\\").replace('"', '\\"') for name in HOSTILE)
    lines = [
        f'%c{i} = conv(%{i}, random[2, 2, 1, 1]) @ "{name}.conv" "{name}"\n%{i + 1} = relu(%c{i}) @ "{name}.relu"'
        for i, name in enumerate(escaped)
    ]
    path = tmp_path / "<b onclick=x>.graph"
    path.write_text("graph(%0: f32[?, 2, ?, ?]) {\n" + "\n".join(lines) + f"\nreturn %{len(lines)} }}")

    find = open_report(path, "--input", "1x2x4x4")
    find("#unfold")[0].click()
    assert browser.execute_script("return window.hacked") is None
    assert (len(find("script")), len(find("img, [onclick], [onerror]"))) == (2, 0)
    assert browser.title == path.name
    assert texts(browser, "#after .module > rect > title") == HOSTILE
    assert {f"{name}.relu" for name in HOSTILE} <= set(layers(browser)) & set(texts(browser, "#passes code"))


def test_densenet121_starts_small_and_unfolds_without_collisions(browser, open_report, tmp_path):
    torchscript.trace(torchvision.models.densenet121().eval(), torch.randn(1, 3, 64, 64)).save(
        tmp_path / "dense.pt"
    )
    find = open_report("dense.pt")
    assert 10 < len(find("#before rect")) < 30
    find("#unfold")[0].click()
    assert texts(browser, "#before .op > text:not(.detail)").count("conv") == 120
    assert browser.execute_script(COUNT_COLLISIONS) == 0
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_without_graphviz_or_examples_the_page_says_what_is_missing(browser, open_report, network, tmp_path):
    torchscript.script(network).save(tmp_path / "scripted.pt")
    find = open_report("scripted.pt", env={"PATH": str(tmp_path)})
    assert "install Graphviz" in find("#graphs")[0].text
    assert "give --input or --examples" in find("#layers")[0].text
    assert find("#passes details")

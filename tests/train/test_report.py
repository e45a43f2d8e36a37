"""The report, in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright
from toys import coloured_corners, labelled_lines, topic_lines, write_lines

from lexax import train
from lexax.train.cli import main

MARKUP = "</script><img/src=x/onerror=window.broken=1>$^$&amp;"


@pytest.fixture(scope="module")
def browser(missing):
    program = shutil.which("chromium") or shutil.which("google-chrome") or missing("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    """Opens a report. Afterwards, nothing must have failed, been fetched, or run as markup."""
    page, trouble = browser.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))

    def open_page(path):
        page.goto(path.as_uri())
        return page

    yield open_page
    assert (
        not trouble
        and page.locator("img:not([src^='data:image/jpeg'])").count() == 0
        and page.evaluate("window.broken") is None
    )


@pytest.mark.parametrize("recipe", ["skipgram", "doc2vec", "sif"])
def test_the_map_can_be_searched_and_hovered(recipe, show, vectors_run, tmp_path):
    lines = [f"{line} {MARKUP}" if number < 6 else line for number, line in enumerate(topic_lines(60))]
    train.fit(recipe, lines, tmp_path, epochs=3, **({"init": vectors_run} if recipe == "sif" else {}))
    page = show(train.report(tmp_path))
    page.get_by_role("searchbox").fill("ONERROR")
    assert page.locator("output").inner_text() == f"{1 if recipe == 'skipgram' else 6} found"
    page.locator("use.match").first.hover(force=True)
    assert MARKUP in page.locator(".tip").inner_text()


def test_a_translator_shows_outputs_and_attention(show, translator_run, tmp_path):
    run = shutil.copytree(translator_run, tmp_path / "<img src=x>")
    (run / "samples.json").write_text(json.dumps([["a b c", MARKUP]]))
    page = show(train.report(run))
    assert page.locator("section", has_text="Sample outputs").locator("td").all_inner_texts() == [
        "a b c",
        "C B A",
        MARKUP,
    ]
    assert page.locator("section", has_text="Attention to").locator("svg image").count() >= 1
    assert "valid bleu" in page.locator("section", has_text="Curves").text_content()
    assert "valid chrf first sentence" in page.locator("section", has_text="Scores").text_content()
    assert str(tmp_path) not in page.content()


def test_runs_are_compared_with_their_scores(show, vectors_run, tmp_path):
    train.fit("cbow", topic_lines(100), tmp_path / "$other$", epochs=2, window=3)
    main(["eval", str(tmp_path / "$other$"), "--data", str(write_lines(tmp_path / "rated", ["a0 a1 9", "a0 b1 1"]))])
    main(["report", str(vectors_run), str(tmp_path / "$other$"), "--out", str(tmp_path / "both.html")])
    page = show(tmp_path / "both.html")
    assert page.locator("tr.differs", has_text="window").locator("td").all_inner_texts() == ["window", "5", "3"]
    assert page.locator("tr", has_text="rated: coverage").locator("td").last.inner_text() == "1"
    assert page.locator(".map").count() == 2


def test_a_text_cnn_shows_classes_confusions_and_phrases(show, tmp_path):
    examples = [(line, MARKUP if label == "a" else label) for line, label in labelled_lines(120)]
    train.fit("text-cnn", examples, tmp_path, steps=30, folds=2, model={"dim": 8, "filters": 2}, devices=1)
    page = show(train.report(tmp_path))
    cells = page.locator("section", has_text="each class: 2-fold").locator("td").all_inner_texts()
    assert cells[::5] == [MARKUP, "b", "c"] and sum(map(int, cells[4::5])) == 120
    assert MARKUP[:30] in page.locator("section", has_text="Confusion matrix: 2-fold").text_content()
    _, height, _, phrase = page.locator("section", has_text="most excite").locator("td").all_inner_texts()[:4]
    assert len(phrase.split()) <= int(height) and any(phrase in line for line, _ in examples)


def test_a_captioner_shows_an_overlay_for_each_word(show, tmp_path):
    examples = [(image, [caption, caption, MARKUP]) for image, caption in coloured_corners(3)]
    settings = {"model": {"dim": 16, "hidden": 16, "image_size": 64}, "vocab": {"kind": "word"}, "devices": 1}
    train.fit("show-attend-tell", examples, tmp_path, encoder="small", steps=40, **settings)
    page = show(train.report(tmp_path))
    assert page.locator("figcaption").all_inner_texts() == " ".join(page.locator("strong").all_inner_texts()).split()
    assert page.locator("figure img").first.evaluate("image => image.naturalWidth") == 112
    assert page.locator("li").all_inner_texts().count(MARKUP) == 3

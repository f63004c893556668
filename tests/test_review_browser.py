"""The review queue and its reports in Chromium, opened as files."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image
from test_review import ALTERED, CLEAN, made_up, store

import inkml
from inkml.cli import main

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = "gpu quic background-networking component-update sync"
ODD = '=1+1,"é";<img src=x onerror=alert(1)>.png'
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=20_000)
    with playwright.sync_playwright() as driver:
        arguments = [*(f"--disable-{name}" for name in FLAGS.split()), "--no-first-run"]
        yield driver.chromium.launch(executable_path=CHROMIUM, args=arguments, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1100, "height": 700}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        yield page
    assert not faults


@pytest.fixture(scope="module")
def reported(samples, tmp_path_factory):
    """An altered page, and a document whose second page is altered; the folder has been moved since."""
    folder = tmp_path_factory.mktemp("reported")
    shutil.copy(samples / ALTERED, folder / "a.png")
    Image.open(samples / CLEAN).save(folder / "b.tif", save_all=True, append_images=[Image.open(samples / ALTERED)])
    out = store(folder / "out", inkml.scan_many([folder / "a.png", folder / "b.tif"]))
    assert main(["report", str(out)]) == 0
    return out.rename(folder / "moved #1")


@pytest.fixture
def listed(tmp_path):
    names = [ODD, "0012", *(f"box{n % 2}/{n}.png" for n in range(2, 130))]
    return store(tmp_path, [made_up(name, 10 - n / 10) for n, name in enumerate(names)] + [made_up("grey.png", None)])


def visit(page, folder):
    page.goto((folder / "index.html").as_uri())


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_stepping_through_reports_by_key_and_by_link(page, reported):
    visit(page, reported)
    report = page.frame_locator("iframe")
    assert page.locator("#rows img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    page.locator("#rows .name").first.click()
    expect(report.locator("h2")).to_have_text("Page 1: Different inks within one line of writing")
    report.locator("h1").click()  # keys also work from inside the report
    press(page, "j")
    expect(page.locator("#title")).to_contain_text("b.tif, page 2")
    expect(report.locator("#page-2 h2")).to_be_in_viewport()
    expect(report.locator("#summary tr")).to_have_count(3)
    expect(report.locator("#page-1 h2")).not_to_be_in_viewport()
    press(page, "c")
    page.get_by_role("link", name="Next").click()
    expect(report.locator("#page-1 h2")).to_be_in_viewport()
    expect(report.locator("#page-1 .review")).to_contain_text("Not flagged")
    page.go_back()
    expect(page.locator("#progress")).to_have_text("1 confirmed, 0 dismissed, 1 flagged and undecided.")


def test_a_report_zooms_to_the_pages_pixels_and_fits_a_phone(page, reported, samples):
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, reported)
    fits = "document.documentElement.scrollWidth <= innerWidth"
    assert page.evaluate(fits)
    page.goto(next(reported.glob("reports/*/a-*.html")).as_uri())
    assert page.evaluate(fits)
    assert page.locator(".mark.differs a").first.bounding_box()["height"] >= 12
    page.get_by_role("button", name="1:1").click()
    assert page.locator(".stage").bounding_box()["width"] == Image.open(samples / ALTERED).width
    page.get_by_label("Outlines").uncheck()
    expect(page.locator(".mark:visible")).to_have_count(0)
    expect(page.locator(".second")).to_be_hidden()
    press(page, "e")
    expect(page.locator(".second")).to_be_visible()
    page.get_by_role("link", name="Open in the review queue").click()
    expect(page.locator("#position")).to_have_text("1 of 3")


def test_a_report_that_was_replaced_or_deleted_is_not_shown_as_the_rows_own(page, reported, tmp_path):
    folder = shutil.copytree(reported, tmp_path / "copy")
    next(folder.glob("reports/*/b-*.html")).replace(next(folder.glob("reports/*/a-*.html")))
    visit(page, folder)
    press(page, "j", "Enter")
    expect(page.locator("#sheet")).to_contain_text("come from different scans")
    press(page, "j")
    expect(page.locator("#sheet")).to_contain_text("report is missing")


def test_the_way_back_keeps_the_filter_and_the_place(page, listed):
    visit(page, listed)
    page.get_by_label("Search").fill("box1")
    page.get_by_label("Which decisions").select_option("none")
    page.locator("#rows .name").last.click()
    press(page, "d", "j", "j", "k")
    expect(page.locator("#position")).to_have_text("51 of 64")
    press(page, "Escape")
    expect(page.locator("#place")).to_have_text("51 to 64 of 64")
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("box1")
    expect(page.locator("#place")).to_have_text("1 to 50 of 63")
    expect(page.locator(".current .name")).to_have_text("box1/103.png")
    expect(page.locator(".current")).to_be_in_viewport()
    page.get_by_role("link", name="See which").click()
    expect(page.locator("#rows .name")).to_have_text(["grey.png"])


def test_decisions_survive_a_reload_a_spreadsheet_and_calibrate(page, listed, run):
    notes = ['=HYPERLINK("x"), <b>jk</b>', "'+1 ünï"]
    visit(page, listed)
    for key, note in zip("cd", notes, strict=True):
        press(page, "j", key, "n")
        page.keyboard.type(note)
        press(page, "Enter", "Escape")
    page.reload()
    expect(page.locator("#rows .name").first).to_have_text(ODD)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save decisions").click()
    with Path(download.value.path()).open(encoding="utf-8-sig", newline="") as stream:
        saved = list(csv.reader(stream))
    assert [row[:4] for row in saved[1:]] == [
        [f"'{ODD}", "1", "confirmed", f"'{notes[0]}"],
        ["0012", "1", "dismissed", f"'{notes[1]}"],
    ]

    saved[2][0] = "12"  # as a spreadsheet leaves it
    saved.append(["box0/2.png", "1", "Confirmed", "", "f" * 64])  # on an earlier version of the file
    with (resaved := listed / "resaved.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=";").writerows([["Monday"], [], *(row[::-1] for row in saved)])
    for table, outdated in ((download.value.path(), 0), (resaved, 1)):
        labels = json.loads(run("calibrate", listed, "--alert-rate", 0.1, "--labels", table, "--json")[1])["labels"]
        assert labels == {"altered": 1, "not_altered": 1, "outdated": outdated, "unlabelled_pages": 129}

    page.evaluate("localStorage.clear()")
    page.reload()
    (listed / "wrong.csv").write_text("path,decision\n0012,confirmed\ngrey.png,maybe\n")
    page.locator("#file").set_input_files(listed / "wrong.csv")
    expect(page.locator("#message")).to_contain_text('row 3: the decision is "maybe"')
    expect(page.locator("#progress")).to_contain_text("0 confirmed, 0 dismissed")
    page.locator("#file").set_input_files(resaved)
    expect(page.locator("#message")).to_contain_text("the file has changed since: 1")
    expect(page.locator("#progress")).to_contain_text("1 confirmed, 1 dismissed")
    assert page.locator("#rows .note").all_text_contents()[:3] == [*notes, ""]

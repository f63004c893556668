"""Lists, reports, budgets and exports. The queue's behaviour in a browser is in test_review_browser.py."""

import csv
import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet
from test_commands import ALTERED, CLEAN, CUBE, Tags

import inkml
from inkml.archive.lists import write_lists
from inkml.io.page import Page
from inkml.records import Box, FieldResult, PageResult, Region
from inkml.report import closeups, wording
from inkml.report.charts import Axis
from inkml.report.document import draw_section, write_report
from inkml.report.enhancement import DENSITY, best_band, enhance


def records(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def rows_of(index):
    data = json.loads(re.search(r'id="data">(.*?)</script>', Path(index).read_text())[1])
    return [dict(zip(data["columns"], row, strict=True)) for row in data["rows"]]


def text_of(html):
    return " ".join(re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", html, flags=re.DOTALL).split())


def table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines(keepends=True)))


def follow_every_row(folder, source="results.jsonl"):
    """Each row agrees with its record, and with the section that it links to. Returns the rows with no report."""
    rows, known = (
        rows_of(folder / "index.html"),
        {(each["document"], each["page"]): each for each in records(folder / source)},
    )
    assert len(rows) == len(known)
    for row in rows:
        record = known[row["document"], row["page"]]
        assert (row["ink"], row["flagged"], row["sha256"]) == (
            record["ink_verdict"],
            record["flagged"],
            record["sha256"],
        )
        if row["report"]:
            html = (folder / f"{row['report']}.html").read_text()
            section = re.search(rf'<section id="page-{row["page"]}".*?</section>', html, re.DOTALL)[0]
            assert f"Page {row['page']}: {row['headline']}" in text_of(section)
            assert {True: "Flagged for", False: "Not flagged for", None: "Not judged"}[row["flagged"]] in section
            assert f'id="sha256">{row["sha256"] or "not read"}<' in html
            assert "Out of date" not in html
    return [row for row in rows if not row["report"]]


def test_every_row_leads_to_its_own_report_after_calibrating_resuming_and_rescanning(
    run, samples, tmp_path, monkeypatch
):
    out, pages = tmp_path / "out", [Image.open(samples / name) for name in (CLEAN, ALTERED)]
    for day, page in zip(("mon", "tue"), pages, strict=True):
        (tmp_path / day).mkdir()
        page.save(tmp_path / day / "scan.png", compress_level=1)
    pages[0].copy().save(
        tmp_path / "tue/three.tif", save_all=True, append_images=[pages[1].convert("L"), pages[1].copy()]
    )
    (tmp_path / "tue/notes.docx").write_text("not a picture")
    for day in ("mon", "tue"):
        monkeypatch.chdir(tmp_path / day)
        assert run("scan", ".", "--out", out, "--report", "--workers", 1)[0] == 0
        if day == "mon":  # one page is too few, and the refusal changes nothing
            assert run("calibrate", out, "--alert-rate", 0.5)[0] == 1
    assert not follow_every_row(out)
    assert len({row["report"] for row in rows_of(out / "index.html")}) == 3
    assert len({row["name"] for row in rows_of(out / "index.html")}) == 3
    assert "1 file passed over" in text_of((out / "index.html").read_text())

    before = (out / "results.jsonl").read_text()
    for rate, ink, flagged in ((0.75, "mixed_line", True), (0.25, "mixed_line", False)):
        assert run("calibrate", out, "--alert-rate", rate)[0] == 0
        assert not follow_every_row(out, "calibrated.jsonl")
        assert (ink, flagged) in {(row["ink"], row["flagged"]) for row in rows_of(out / "calibrated.html")}
    assert (out / "results.jsonl").read_text() == before

    # A changed file, scanned without --report: its old report is marked and no longer linked.
    (old,) = (row["report"] for row in rows_of(out / "index.html") if row["name"].endswith("tue/scan.png"))
    pages[0].transpose(Image.Transpose.FLIP_LEFT_RIGHT).save("scan.png", compress_level=1)
    assert run("scan", ".", "--out", out, "--workers", 1)[0] == 0
    (row,) = follow_every_row(out, "calibrated.jsonl")
    assert row["outdated"] and row["sha256"] == hashlib.sha256(Path("scan.png").read_bytes()).hexdigest()
    assert "Out of date" in (out / f"{old}.html").read_text() and not (out / f"{old}.1.mask.png").exists()
    assert "scanned after the review budget was set" in (out / "calibrated.html").read_text()

    next(out.glob("reports/*/three*.html")).unlink()
    assert run("scan", ".", "--out", out, "--report", "--workers", 1)[0] == 0
    assert not follow_every_row(out, "calibrated.jsonl")


def store(folder, results):
    """A results folder as a scan leaves it, without the cost of its worker processes."""
    folder.mkdir(exist_ok=True)
    lines = []
    for result in results:
        source = {"absolute": str(Path(result.path).resolve()), "relative": None}
        key = hashlib.sha256(source["absolute"].encode()).hexdigest()[:16]
        lines.append(json.dumps(json.loads(result.to_json()) | {"document": key, "source": source}) + "\n")
    (folder / "results.jsonl").write_text("".join(lines))
    write_lists(folder)
    return folder


def test_reports_on_demand(run, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "archive"))
    boxes = [region.box for region in inkml.scan(ALTERED).regions][-5:]
    out = store(tmp_path / "out", [inkml.scan(CLEAN), inkml.scan(ALTERED, boxes), inkml.scan(CUBE)])
    monkeypatch.chdir(tmp_path)
    assert run("report", out, "--top", 2)[0] == 0
    (row,) = follow_every_row(out)
    assert row["name"] == CLEAN
    assert re.search(r"separates the inks best \d+ nm", text_of(next(out.glob("reports/*/*cube*.html")).read_text()))
    assert "0 written, 2 current" in run("report", out)[2]

    Path(tmp_path / "archive" / ALTERED).write_bytes((samples / CLEAN).read_bytes())
    assert f"{ALTERED}: has changed since it was scored" in run("report", out)[2]

    whole = (out / "results.jsonl").read_text()
    model, score = records(out / "results.jsonl")[0]["model"], row["score"]
    for old, new, status, cause in (
        (model["weights"], "0" * 64, 2, "other weights"),
        (f'"inkml": "{model["inkml"]}"', '"inkml": "0.0.1"', 2, "inkml 0.0.1"),
        (f'"score": {score}', f'"score": {score - 1}', 1, "no longer gives the result"),
        (f"archive/{CLEAN}", "archive/gone.png", 1, "no longer there"),
    ):
        (out / "results.jsonl").write_text(whole.replace(old, new, 1))
        found, _, errors = run("report", out, "--rank", 3)
        assert (found, cause in errors) == (status, True), errors
        assert not list(out.glob("reports/*/*one-ink*"))


def made_up(path, score, between=-1.0, threshold=0.0, **others):
    verdict = "unsuitable_image" if score is None else inkml.records.verdict_of(score, between, threshold)
    model = {"inkml": inkml.__version__, "weights": "w", "settings": {"threshold": threshold}} | others.pop("model", {})
    facts = {"page": 1, "sha256": hashlib.sha256(str(path).encode()).hexdigest(), "kind": "scan"} | others
    return PageResult(score, between, verdict=verdict, path=str(path), model=model, **facts)


def report_of(folder, result):
    return write_report([draw_section(folder, result, json.loads(result.to_json()))]).read_text()


@pytest.mark.parametrize(
    ("score", "threshold", "verdict", "headline", "flag"),
    [
        (1.0, 5.0, "not_differentiated", "Different inks within one line", "Not flagged for review"),
        (-1.0, -5.0, "mixed_line", "No difference in ink was found", "Flagged for review"),
    ],
)
def test_a_threshold_moves_the_flag_but_not_what_the_ink_shows(tmp_path, score, threshold, verdict, headline, flag):
    result = made_up("a.png", score, threshold=threshold)
    assert (result.verdict, result.flagged, result.ink_verdict == "mixed_line") == (verdict, score < 0, score > 0)
    text = text_of(report_of(tmp_path, result))
    assert headline in text and flag in text


def test_fields_cautions_and_odd_names_reach_lists_reports_and_exports_as_text(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = "=1+1,é<!--<script><marquee>"
    fields = [FieldResult(odd, "multiple_inks", 1.5), FieldResult("date", "insufficient_ink", None)]
    page = {"picture": np.full((60, 90, 3), 200, np.uint8), "regions": [Region(Box(5, 5, 40, 20), 0, 0, 1.5)]}
    zones = {"fields": [[odd, 0, 0, 1, 0.5], ["date", 0, 0.5, 1, 1]]}
    result = made_up(f"{odd}.png", 1.5, fields=fields, caution="uneven light", examined=0.996, model=zones, **page)
    out = store(tmp_path / "out", [result])
    report, (row,) = report_of(out, result), rows_of(out / "index.html")
    assert row["headline"] == "Different inks between fields" and row["headline"] in report
    assert row["remarks"] == "Caution: uneven light. 99% of the handwriting was examined."
    assert "date Not judged: too little handwriting" in text_of(report)
    for html, scripts in ((report, 1), ((out / "index.html").read_text(), 2)):
        assert ("marquee" in Tags(html).seen, Tags(html).seen.count("script"), "<!--" in html) == (
            False,
            scripts,
            False,
        )

    assert [run("export", out, name)[0] for name in ("a.csv", "a.parquet", "a.csv")] == [0, 0, 2]
    (cells,), (stored,) = table("a.csv"), parquet.read_table("a.parquet").to_pylist()
    assert (cells["path"], cells["caution"], cells["examined"]) == (f"'{odd}.png", "uneven light", "0.996")
    assert (cells[f"field.{odd}.score"], cells["field.date.verdict"]) == ("1.5", "insufficient_ink")
    (record,) = records(out / "results.jsonl")
    assert all(stored[name] == record[name] for name in ("regions", "fields", "flagged", "ink_verdict", "caution"))


def test_a_headline_names_the_mixed_fields():
    fields = [{"name": "payee", "verdict": "multiple_inks"}, {"name": "amount", "verdict": "mixed_line"}]
    assert wording.headline("mixed_line", fields) == "Different inks within the field “amount”"


def test_pages_with_several_inks_rank_above_pages_with_none(tmp_path):
    pages = [made_up("grey", None), made_up("one", -0.1), made_up("signed", -3.0, 2.0), made_up("added", 0.2)]
    assert [row["name"] for row in rows_of(store(tmp_path, pages) / "index.html")] == ["added", "signed", "one", "grey"]


def test_regions_and_labels_are_found_from_another_directory(run, tmp_path, monkeypatch):
    for name in ("archive", "elsewhere"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "archive")
    store(tmp_path / "out", [made_up(f"{n}.png", n, regions=[Region(Box(0, 0, 9, 9), 0, 0)]) for n in range(4)])
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert run("export", "../out", "boxes.csv", "--regions")[0] == 0
    assert [row["image"] for row in table("boxes.csv")] == [f"../archive/{n}.png" for n in range(4)]
    Path("labels.csv").write_text(f"path,altered\n../archive/3.png,1\n2.png,0\n{tmp_path}/archive/0.png,1\n")
    summary = json.loads(run("calibrate", "../out", "--alert-rate", 0.5, "--labels", "labels.csv", "--json")[1])
    assert [summary["budgets"][-1][name] for name in ("recall", "precision", "false_alarms")] == [0.5, 0.5, 1]


@pytest.fixture
def thousand(tmp_path):
    pages = [made_up(tmp_path / f"{n}.png", n / 100) for n in range(1000)]
    return store(tmp_path, [*pages, made_up(tmp_path / "grey.png", None)])


def test_calibrate_meets_the_budget_and_measures_only_what_is_labelled(run, thousand):
    labels = thousand / "labels.csv"
    labels.write_text("Path;Altered\n999.png;yes\n960.png;TRUE\n5.png;1\ngrey.png;1\n998.png;0\n6.png;0\n7.png;\n")
    summary = json.loads(run("calibrate", thousand, "--alert-rate", "0.002", "--labels", labels, "--json")[1])
    assert (summary["threshold"], summary["alerts"], summary["not_judged"]) == (9.97, 2, 1)
    names = ("recall", "precision", "false_alarms", "false_alarm_rate", "unlabelled_alerts")
    measures = {each["alert_rate"]: [each[name] for name in names] for each in summary["budgets"]}
    assert (measures[0.002], measures[0.05]) == ([1 / 4, 1 / 2, 1, 1 / 2, 0], [2 / 4, 2 / 3, 1, 1 / 2, 47])
    verdicts = [record["verdict"] for record in records(thousand / "calibrated.jsonl")]
    assert verdicts == ["not_differentiated"] * 998 + ["mixed_line"] * 2 + ["unsuitable_image"]
    assert "NO LABEL: 995 of 1001 pages" in run("calibrate", thousand, "--alert-rate", 0.1, "--labels", labels)[1]


@pytest.mark.parametrize(
    ("rate", "labels", "status", "cause"),
    [
        (2, None, 2, "between 0 and 1"),
        (0.0001, None, 1, "needs 10000"),
        (0.1, "path,altered\n5.png,1\n5.png,0", 1, "line 3: 5.png is labelled both"),
        (0.1, "path,altered\nother.png,1", 1, "line 2: other.png is not among"),
        (0.1, "path,decision\n5.png,maybe", 1, "line 2: decision is 'maybe'"),
        (0.1, "path,pen\n5.png,1", 1, "path and altered"),
    ],
)
def test_calibrate_refuses_what_it_cannot_support(run, tmp_path, rate, labels, status, cause):
    store(tmp_path, [made_up(tmp_path / f"{n}.png", n) for n in range(10)])
    (tmp_path / "labels.csv").write_text(labels or "")
    found = run("calibrate", tmp_path, "--alert-rate", rate, *["--labels", tmp_path / "labels.csv"] * bool(labels))
    assert (found[0], cause in found[2]) == (status, True), found[2]
    assert not (tmp_path / "calibration.json").exists()


def test_scans_and_cubes_get_a_threshold_each(run, tmp_path):
    store(
        tmp_path,
        [made_up(f"{n}.png", n) for n in range(20)] + [made_up(f"{n}.hdr", n / 10, kind="cube") for n in range(10)],
    )
    for rate, cubes in ((0.2, [0.7, 2, True]), (0.05, [0.0, 9, False])):
        kinds = json.loads(run("calibrate", tmp_path, "--alert-rate", rate, "--json")[1])["kinds"]
        assert [kinds["cube"][name] for name in ("threshold", "alerts", "is_calibrated")] == cubes
        assert kinds["scan"]["alerts"] == 20 * rate
        assert sum(row["flagged"] for row in rows_of(tmp_path / "index.html")) == 20 * rate + cubes[1]


def test_a_budget_does_not_outlive_its_model_or_replace_a_users_file(run, tmp_path):
    store(tmp_path, [made_up(f"{n}.png", n) for n in range(4)])
    (tmp_path / "calibrated.html").write_text("mine")
    assert run("calibrate", tmp_path, "--alert-rate", 0.25)[0] == 2
    (tmp_path / "calibrated.html").unlink()
    assert run("calibrate", tmp_path, "--alert-rate", 0.25)[0] == 0
    store(tmp_path, [made_up(f"{n}.png", n, model={"weights": "other"}) for n in range(4)])
    assert sum(row["flagged"] for row in rows_of(tmp_path / "index.html")) == 3
    assert "Out of date" in (tmp_path / "calibrated.html").read_text()
    assert not (tmp_path / "calibrated.jsonl").exists()


def test_what_the_first_release_wrote_still_opens(run, tmp_path):
    """Records of schema 1, a calibration of format 1, and a report under its old name."""
    model = {"inkml": "0.1.0", "weights": "w", "settings": {"kind": "auto", "threshold": 0.0}}
    old = [
        {"schema": 1, "path": f"{n}.jpg", "page": 1, "sha256": str(n) * 64, "model": model, "verdict": "mixed_line"}
        | {"score": n, "score_between_lines": -9.0, "reason": None, "caution": None}
        | {"regions": [{"box": [0, 0, 9, 9], "line": 0, "ink": 0}]}
        for n in range(1, 5)
    ]
    for name in ("results.jsonl", "calibrated.jsonl"):
        (tmp_path / name).write_text("".join(f"{json.dumps(record)}\n" for record in old))
    (tmp_path / "calibration.json").write_text(json.dumps({"format": 1, "alert_rate": 0.25, "threshold": 3.0}))
    code = hashlib.sha256(b"4.jpg").hexdigest()[:12]
    (report := tmp_path / f"reports/{code[:2]}/4-{code}.html").parent.mkdir(parents=True)
    report.write_text(f"<!doctype html><h1>Ink report</h1><td>{'4' * 64}</td>")

    status, _, errors = run("report", tmp_path)
    assert (status, "scored by inkml 0.1.0" in errors) == (2, True)
    assert [row["flagged"] for row in rows_of(tmp_path / "index.html")] == [True, False, False, False]
    assert run("calibrate", tmp_path, "--alert-rate", 0.5)[0] == 0
    rows = rows_of(tmp_path / "calibrated.html")
    assert ([row["flagged"] for row in rows], tmp_path / f"{rows[0]['report']}.html") == (
        [True, True, False, False],
        report,
    )
    for name in ("a.csv", "a.parquet"):
        assert run("export", tmp_path / "calibrated.jsonl", tmp_path / name)[0] == 0
    first = table(tmp_path / "a.csv")[0]
    assert (first["verdict"], first["ink_verdict"], first["flagged"]) == ("not_differentiated", "mixed_line", "False")


def orange(picture, where):
    return float((picture[where].astype(float) @ [1, 0, -1]).mean())


def test_the_enhanced_view_parts_two_inks_by_the_transform_that_it_states(samples):
    result = inkml.scan(samples / ALTERED)
    view = enhance(result.picture, result.ink_map)
    main, added = (orange(view.picture, result.ink_map == ink) for ink in (0, 1))
    assert abs(main) < 15 and added > 100
    # A flat patch of any colour on white paper, wider than the blur, shows the matrix alone.
    page, groups = (
        np.pad(result.picture, ((90, 0), (0, 0), (0, 0)), constant_values=255),
        np.pad(result.ink_map, ((90, 0), (0, 0)), constant_values=-1),
    )
    page[30:54, 100:124] = colour = np.median(result.picture[result.ink_map == 1], 0).astype(np.uint8)
    view = enhance(page, groups)
    expected = view.paper + (view.grey + view.colour) @ DENSITY[colour]
    assert view.picture[42, 112] == pytest.approx(expected.clip(0, 255), abs=3)


def test_the_enhanced_view_does_not_part_one_ink_however_it_is_split(samples):
    result = inkml.scan(samples / CLEAN)
    light = np.linspace((1, 1, 1), (0.6, 0.7, 0.9), result.picture.shape[1])  # a coloured shadow
    for region in result.regions:
        groups = result.ink_map.copy()
        groups[region.box.slices][groups[region.box.slices] == 0] = 1
        if view := enhance((result.picture * light).astype(np.uint8), groups):
            assert orange(view.picture, groups == 1) - orange(view.picture, groups == 0) < 50


def test_the_enhanced_view_does_not_part_a_real_page_in_one_pen(real_data):
    result = inkml.scan(real_data / "collections/cvl/0001-6.png")
    view = enhance(result.picture, closeups.groups_to_contrast(result, [closeups.closest_call(result)]))
    assert view.picture.shape == result.picture.shape
    words = [(view.picture[each.box.slices], result.ink_map[each.box.slices] >= 0) for each in result.regions]
    assert np.ptp([orange(*word) for word in words if word[1].sum() > 1000]) < 100


def test_the_pictures_of_a_long_documents_later_pages_lie_beside_its_report(tmp_path):
    page = made_up("long.tif", -1.0, page=4000, picture=np.full((200, 300, 3), 200, np.uint8))
    (name,) = re.findall(r'<image [^>]*href="([^"]*)"', report_of(tmp_path, page))
    assert np.array_equal(Image.open(next(tmp_path.glob(f"reports/*/{name}"))), page.picture)


def test_the_best_band_is_where_the_inks_differ_in_the_file():
    rng, ink_map = np.random.default_rng(0), np.full((20, 40), -1, np.int8)
    ink_map[5:15, 2:18], ink_map[5:15, 22:38] = 0, 1
    cube = np.where(ink_map[..., None] < 0, 0.9, 0.2) + rng.normal(0, 0.01, (20, 40, 9))
    cube[ink_map == 1, 6] += 0.4
    best, picture = best_band(Page(cube, True, np.arange(9.0) * 50 + 400), ink_map, np.array([500.0, 700, 800]))
    assert best == 1
    assert picture[ink_map == 0].mean() + 100 < picture[ink_map == 1].mean() < picture[ink_map < 0].mean()


def test_every_differing_region_has_a_closeup_beside_another_ink(samples):
    result = inkml.scan(samples / ALTERED)
    found = closeups.differing(result)
    others = {at for at, region in enumerate(result.regions) if region.ink}
    assert others and others <= {each.region for each in found}
    for each in found:
        assert {result.regions[crop.region].ink for crop in each.crops} == {0, 1}


def test_only_regions_with_a_positive_score_are_said_to_differ():
    regions = [Region(Box(10 * n, 0, 10 * n + 9, 9), 0, *each) for n, each in enumerate([(0, -1), (1, -0.2), (1, 0.5)])]
    result = made_up("a.png", 0.5, regions=regions, picture=np.zeros((9, 30, 3), np.uint8))
    assert closeups.in_words(result, closeups.differing(result)).startswith(
        "Region 3 differs from writing on the same line. Region 2 looks unlike the main ink too, but"
    )


def test_one_given_box_with_two_inks_is_shown_as_differing(tmp_path):
    picture, ink_map, box = np.full((40, 90, 3), 240, np.uint8), np.full((40, 90), -1, np.int8), Box(5, 5, 85, 35)
    ink_map[18:22, 10:60], ink_map[18:22, 62:80] = 0, 1
    picture[ink_map == 0], picture[ink_map == 1] = (40, 40, 160), (60, 40, 140)
    result = made_up("a.png", 1.0, regions=[Region(box, 0, 0, 1.0)], boxes=[box], picture=picture, ink_map=ink_map)
    text = text_of(report_of(tmp_path, result)).replace("&nbsp;", " ")
    assert "Region 1 holds more than one ink" in text and "inks 0 and 1" in text and "Enhanced view" in text


@given(
    st.integers(1, 60), st.sampled_from([1, 7, 90, 3000]), st.integers(0, 5), st.sampled_from([1, 256]), st.integers(0)
)
def test_any_page_gets_a_report(tmp_path_factory, height, width, count, levels, seed):
    rng, ink_map, regions = np.random.default_rng(seed), np.full((height, width), -1, np.int8), []
    for _ in range(count):
        (x0, x1), (y0, y1) = (sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in (width, height))
        ink_map[y0:y1, x0:x1] = ink = int(rng.integers(-1, 3))
        regions.append(Region(Box(x0, y0, x1, y1), int(rng.integers(2)), None if ink < 0 else ink, rng.normal()))
    arrays = {"picture": rng.integers(0, levels, (height, width, 3), np.uint8), "ink_map": ink_map}
    result = made_up("a.png", 1.0, regions=regions, pair_evidence=rng.normal(size=(count, count)), **arrays)
    html = report_of(tmp_path_factory.mktemp("any"), result)
    assert html.count('<figure class="closeup"') >= sum(bool(region.ink) for region in regions)
    assert not re.search(r"\b(nan|inf|None)\b", re.sub(r'"data:[^"]*"', "", html))


@given(st.floats(-1e4, 1e4), st.floats(1e-3, 1e4))
def test_an_axis_has_a_few_ticks_inside_it(low, span):
    places = [place for place, _ in Axis(low, low + span, 0, 100).ticks()]
    assert 2 <= len(places) <= 7 and 0 <= places[0] < places[-1] <= 100


def test_zones_are_drawn_where_the_table_puts_them(run, tmp_path):
    Image.new("RGB", (1000, 500), "white").save(page := tmp_path / "page.png")
    (tmp_path / "fields.csv").write_text("field,x0,y0,x1,y1\npayee,0.5,0.2,0.9,0.6\n")
    for _ in range(2):
        assert run("zones", page, tmp_path / "zones.png", "--fields", tmp_path / "fields.csv")[0] == 0
    drawn = Image.open(tmp_path / "zones.png")
    assert drawn.getpixel((750, 225)) != drawn.getpixel((450, 225)) == (255, 255, 255)
    assert run("zones", page, page)[0] == 2

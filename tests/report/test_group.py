import csv
from io import StringIO

import pytest
from support.scans import phantom

from holdstill.report.group import Member, group_page, group_table
from holdstill.report.thumbnails import thumbnail

HOSTILE = "=cmd|'<img src=x onerror=alert(1)>'\t#50%?.nii"


def record(grade, error, status="assessed", volume=0):
    facts = {"grade": grade, "estimated_error": error, "status": status, "volume": volume}
    return facts | {"phase_axis": grade and "AP", "summary": "<b>Why</b>"}


@pytest.fixture
def members(tmp_path):
    picture = thumbnail(phantom((40, 20, 12)), (1.0, 1.0, 1.0))
    graded = {
        "still.nii": [record(1, 0.4)],
        "echoes": [record(1, 0.2), record(4, 11.0, volume=1)],
        HOSTILE: [record(4, 15.5)],
    }
    (tmp_path / "reports").mkdir()
    members = [Member("broken.nii", [record(None, None, "failed", None)])]
    for name, records in graded.items():
        report = tmp_path / "reports" / f"{name}.html"
        report.write_text(f"<title>{len(members)}</title>")
        members.append(Member(name, records, picture, report))
    return members


def test_the_table_is_ranked_and_its_text_stays_text(members):
    rows = list(csv.DictReader(StringIO(group_table(members)), delimiter="\t"))
    assert [(row["scan"], row["grade"]) for row in rows] == [
        ("'" + HOSTILE.replace("\t", " "), "4"),
        ("echoes", "1"),
        ("echoes", "4"),
        ("still.nii", "1"),
        ("broken.nii", "n/a"),
    ]


def test_the_page_ranks_filters_and_links(members, tmp_path, browser):
    (tmp_path / "group.html").write_text(group_page("Study", members, tmp_path), encoding="utf-8")
    page, faults = browser.new_page(), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.goto((tmp_path / "group.html").as_uri())

    def shown():
        return page.locator(".scan:visible .name").all_text_contents()

    assert shown() == [HOSTILE, "echoes", "still.nii"]
    sizes = "[...document.images].map(image => image.naturalWidth / image.naturalHeight)"
    assert page.evaluate(sizes) == [2, 2, 2]
    assert page.locator("#problems td").all_text_contents() == [
        "broken.nii",
        "failed",
        "<b>Why</b>",
    ]
    page.get_by_role("button", name="2 marked").click()
    assert shown() == [HOSTILE, "echoes"]
    page.get_by_role("searchbox").fill("CMD")
    assert shown() == [HOSTILE]
    page.locator(".scan:visible .name a").click()
    page.wait_for_url("**/reports/*")
    assert page.title() == "3"
    assert not faults

import re
from base64 import b64decode
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from holdstill.report.page import PICTURE_BYTES, PICTURED_VOLUMES, Comparison, render_page
from holdstill.results import Assessment, Decision, Motion, Outcome

SPACING = (1.0, 2.0, 3.0)
UNJUDGED = Outcome(None, None, False, "Too small to judge.")
CORRECTED = Outcome(
    Assessment(4, "AP", 9.0, np.linspace(0, 0.8, 16, dtype=np.float32)),
    Assessment(2, "AP", 2.0, np.zeros(16, np.float32)),
    True,
    "Undid one movement.",
    Motion("AP", np.zeros((32, 6), np.float32)),
    (Decision("inversion", (4, 15), True, "fits"), Decision("cleaning", (9, 15), False, "blurs")),
)


def marked_scan():
    """Brighter towards the right, the front and the top; the correction brightens the right."""
    x, y, z = np.indices((40, 32, 24), dtype=np.float32)
    before = 100 + x + y + z
    return Comparison(before, before + 10 * (x >= 20), SPACING, CORRECTED)


def pixels(image):
    encoded = image.get_attribute("src").split(",")[1]
    return np.asarray(Image.open(BytesIO(b64decode(encoded))), dtype=float)


@pytest.fixture
def show(browser):
    """Opens a report, and fails the test if the page errs or asks for anything."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", faults.append)
    page.on("request", faults.append)

    def open_report(*volumes, title="scan.nii"):
        page.set_content(render_page(title, volumes))
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_report
    page.close()
    assert not faults


def test_each_plane_has_true_proportions_and_labels(show):
    page = show(marked_scan())
    for name, proportion in {"Axial": 40 / 64, "Coronal": 40 / 72, "Sagittal": 64 / 72}.items():
        figure = page.locator(f"[data-name={name}] .before")
        box = figure.locator("img").bounding_box()
        assert box["width"] / box["height"] == pytest.approx(proportion, rel=0.01)
        grey = pixels(figure.locator("img"))
        assert grey[0].mean() > grey[-1].mean()
        assert grey[:, 0].mean() > grey[:, -1].mean()
        for bright_side in (".top", ".left"):
            assert figure.locator(bright_side).inner_text() in ("R", "A", "S")


def test_the_difference_is_grey_where_nothing_changed(show):
    difference = pixels(show(marked_scan()).locator("[data-name=Axial] .difference img"))
    assert difference[:, :16].mean() == pytest.approx(255, abs=2)
    assert difference[:, 24:].mean() == pytest.approx(128, abs=2)


def test_the_slider_moves_through_the_slices_and_pressing_shows_before(show):
    page = show(marked_scan())
    plane = page.locator("[data-name=Axial]")
    before, after = plane.locator(".before img"), plane.locator(".after img")
    middle = pixels(before).mean()
    plane.locator("input").fill("23")
    assert plane.locator("output").inner_text() == "24 of 24"
    assert pixels(after).mean() > pixels(before).mean() > middle
    after.hover()
    page.mouse.down()
    assert after.get_attribute("src") == before.get_attribute("src")
    page.mouse.up()
    assert after.get_attribute("src") != before.get_attribute("src")


def test_grades_motion_and_decisions_are_shown(show):
    page = show(marked_scan())
    assert page.locator(".grade").all_inner_texts() == ["4 · marked", "2 · slight"]
    assert page.locator("img.damage, img.motion").count() == 2
    assert "cannot tell the direction of time" in page.inner_text("main")
    assert page.locator(".accepted, .rejected").all_inner_texts() == ["accepted", "rejected"]


def test_users_text_stays_text(show):
    text = "</script><b id='x'>{{ 7 * 7 }} & Müller"
    volume = replace(marked_scan(), label=text, outcome=replace(CORRECTED, summary=text))
    page = show(volume, volume, title=text)
    assert page.inner_text("h1") == page.locator(".summary").first.inner_text() == text
    assert page.locator("#x").count() == 0


@pytest.mark.parametrize("fill", [np.nan, np.inf, 0, -5])
def test_one_ungraded_slice_with_odd_values_is_shown_as_unchanged(show, fill):
    volume = np.full((16, 16, 1), fill, np.float32)
    volume[:4] = 0
    page = show(Comparison(volume, volume.copy(), SPACING, UNJUDGED))
    assert page.locator("figcaption").all_inner_texts() == ["Before and after: identical"] * 3
    assert page.inner_text(".facts").count("not graded") == 2


def test_a_long_noisy_series_stays_small_and_pictures_the_worst_volumes():
    noise = np.random.default_rng(0).random((96, 96, 96), dtype=np.float32)
    volumes = [Comparison(noise, noise[::-1], SPACING, UNJUDGED)] * 20
    page = render_page("series", [*volumes, replace(volumes[0], outcome=CORRECTED)])
    assert len(page) < 1.3 * PICTURE_BYTES
    pictured = re.findall(r'id="volume-(\d+)"', page)
    assert len(pictured) == PICTURED_VOLUMES
    assert "20" in pictured


def test_volumes_are_numbered_from_0_as_in_tables_and_json():
    page = render_page("echoes", [marked_scan()] * 2)
    assert re.findall(r"<h2>Volume (\d)</h2>", page) == ["0", "1"]

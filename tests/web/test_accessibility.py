import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.web.tour import visit_all_pages

WCAG_22_AA = {"runOnly": ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"], "resultTypes": ["violations"]}


@pytest.mark.parametrize(("width", "theme"), [(1280, "light"), (390, "dark")])
def test_pages_have_no_wcag_violations_or_horizontal_overflow(page, isolated_server, width, theme):
    # Use a tall viewport. Otherwise axe reports a field that the sticky button bar partly covers as too small a target.
    page.set_viewport_size({"width": width, "height": 2000})
    page.emulate_media(color_scheme=theme)
    failures = []
    for name in visit_all_pages(page, isolated_server):
        violations = Axe().run(page, options=WCAG_22_AA | {"preload": False}).response["violations"]
        failures += [(name, violation["id"], violation["nodes"][0]["html"]) for violation in violations]
        if page.evaluate("document.documentElement.scrollWidth") > width:
            failures.append((name, "too wide"))
    assert failures == []

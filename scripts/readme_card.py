"""Photograph a recorded judge's card for the README.

Usage, in the checkout: python scripts/readme_card.py
"""

import shutil

from playwright.sync_api import sync_playwright

from judgeflip_tool.report.pages import card
from judgeflip_utils import open_run
from judgeflip_utils.book.data import RECORDED

if __name__ == "__main__":
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 860, "height": 900})
        page.set_content(card(open_run(RECORDED / "paper").only("minilm-guard").report))
        end = page.locator("h3").first.bounding_box()["y"]
        page.screenshot(
            path="docs/card.png", clip={"x": 0, "y": 0, "width": 860, "height": end - 8}
        )

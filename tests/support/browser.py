"""A report's data, and the page in headless Chromium."""

import json
import re
import shutil
import subprocess

import pytest
from matplotlib.image import imread

from support.cli import TIMEOUT_S

needs_chromium = pytest.mark.skipif(
    not shutil.which("chromium"), reason="chromium is not installed"
)


def extract_data(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def open_in_browser(path, fragment):
    """Return the DOM of the page at `path`, and a function that counts a colour's pixels."""
    screenshot = path.with_suffix(".png")
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    options += [f"--user-data-dir={path.parent / 'profile'}", "--window-size=1900,1900"]
    options += [f"--screenshot={screenshot}", "--dump-dom"]
    command = ["chromium", *options, f"{path.as_uri()}{fragment}"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=TIMEOUT_S)
    assert "CONSOLE" not in result.stderr  # script errors and refusals of the page's policy
    pixels = (imread(screenshot)[100:, :, :3] * 255).round()

    def count_pixels(colour, tolerance=16):
        return (abs(pixels - colour).max(axis=2) < tolerance).sum()

    return result.stdout, count_pixels

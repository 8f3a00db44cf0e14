"""The Python examples of these pages run as written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "docs/language.md",
    "docs/inference.md",
    "docs/refine.md",
    "docs/learning.md",
    "docs/video.md",
    "docs/training.md",
    "docs/own-blocks.md",
    "docs/map.md",
]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    assert examples
    (tmp_path / "example.py").write_text("\n".join(examples), encoding="utf-8")
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"

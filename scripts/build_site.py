"""Build the manual as a web site with search, in site/. A broken link fails it.

python scripts/build_site.py [OUT]

The pages are the repository's Markdown files as they are. The README's table of pages is the menu.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from sphinx.cmd.build import build_main

ROOT = Path(__file__).resolve().parent.parent
PAGES = ("*.md", "docs/*.md", "zoo/*.md")
LINK = re.compile(r"\]\((?!http)([^)#]+)")
SETTINGS = """
project = "keras_plastic"
root_doc = "README"
extensions = ["myst_parser"]
myst_heading_anchors = 4
highlight_language = "text"
html_theme = "furo"
html_title = project
html_show_copyright = False
html_copy_source = False
"""


def stage(folder: Path) -> None:
    """Copy the pages, and the pictures and source files that they link to."""
    pages = [page for pattern in PAGES for page in ROOT.glob(pattern)]
    linked = [
        (page.parent / target).resolve()
        for page in pages
        for target in LINK.findall(page.read_text("utf-8"))
    ]
    for file in filter(Path.is_file, [*pages, *linked]):
        copy = folder / file.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    (folder / "conf.py").write_text(SETTINGS, "utf-8")
    readme = (ROOT / "README.md").read_text("utf-8")
    _append(folder / "README.md", *menus(readme))
    _append(folder / "zoo" / "README.md", _menu("*", ":glob:"))


def menus(readme: str) -> list[str]:
    """Return a part of the menu for each row of the README's table of pages."""
    table = readme.partition("## Documentation")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.+?) \| (.*\]\(.*) \|$", table, re.MULTILINE)
    return [_menu("\n".join(LINK.findall(links)), f":caption: {title}") for title, links in rows]


def _menu(pages: str, option: str) -> str:
    return f"```{{toctree}}\n:hidden:\n{option}\n\n{pages}\n```"


def _append(page: Path, *parts: str) -> None:
    page.write_text("\n\n".join([page.read_text("utf-8"), *parts]) + "\n", "utf-8")


def main(out: Path) -> int:
    with tempfile.TemporaryDirectory() as folder:
        stage(Path(folder))
        options = ["--fail-on-warning", "--quiet", "--doctree-dir", f"{folder}/.cache"]
        status = build_main([*options, folder, str(out)])
    if not status:
        shutil.copyfile(out / "README.html", out / "index.html")
        print(f"Open {out / 'index.html'}")
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "site"))

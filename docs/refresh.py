"""Run the tutorial, put its real output into the page, and remake the pictures.

It needs treb[test], and Chromium on PATH.
"""

import io
import re
import shlex
import shutil
import warnings
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

import treb
from treb.cli import app

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)

# So that one picture can show the report's opening, the comparison and a column's charts.
EXCERPT = """
    #accuracy, #blanks, #comparison > h3, #comparison > h3 ~ *, #profiles > p, #profiles ~ *, footer,
    article:not(:nth-of-type(3)) { display: none }
    h2 { margin-top: 28px }
"""


def with_real_output(page: str) -> str:
    """Run the page's code in the current folder. Each `text` block gets what the block before it printed."""
    variables, printed = {}, ""

    def run(block: re.Match) -> str:
        nonlocal printed
        language, code = block.groups()
        if language == "text":
            return f"```text\n{printed}\n```"
        with redirect_stdout(io.StringIO()) as output:
            if language == "python":
                exec(code, variables)
            elif code.startswith("treb "):
                result = CliRunner().invoke(app, shlex.split(code)[1:], env={"COLUMNS": "100"})
                if result.exit_code:
                    raise RuntimeError(result.output)
                print(result.stdout)
        printed = "\n".join(line.rstrip() for line in output.getvalue().splitlines()).strip("\n")
        return block[0]

    return BLOCK.sub(run, page)


def photograph(html: str, path: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1060, "height": 600})
        tab.set_content(html)
        tab.add_style_tag(content=EXCERPT)
        tab.screenshot(path=path, full_page=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", treb.TrebWarning)
    tutorial = DOCS / "tutorial.md"
    with TemporaryDirectory() as folder, chdir(folder):
        tutorial.write_text(with_real_output(tutorial.read_text(encoding="utf-8")), encoding="utf-8")
        shutil.copyfile("series.png", DOCS / "series.png")
        treb.evaluate("penguins.csv", report="page.html")
        photograph(Path("page.html").read_text(encoding="utf-8"), DOCS / "report.png")

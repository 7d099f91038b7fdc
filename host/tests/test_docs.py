"""The manual: its links lead somewhere, and its programs and its notebook run."""

import ast
import re
import runpy
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest
from nbclient import NotebookClient

import lightloop as ll
from lightloop.data.readers.downloads import DOWNLOADS
from lightloop.settings import Schedule

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
TOUR = DOCS / "tour.ipynb"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]

#: Programs that name a board as their device, and are not run: by page and number, with a reason.
NEEDS_A_BOARD: dict[str, str] = {}
#: Examples that another test runs at full size, and that test's file.
RUN_ELSEWHERE = {"own_instrument.py": "host/tests/test_instrument.py"}
#: Files that the manual supposes its reader to have.
READERS_FILES = {
    "spectra.csv": "red,green,material\n"
    + "".join(f"{n % 7},{n % 2},{('glass', 'quartz')[n % 2]}\n" for n in range(40))
}

SAMPLES = 96

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_BEGINS_WITH_IMPORT = re.compile(r'(\s*""".*?""")?\s*(import|from) ', re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def programs():
    """The Python blocks that begin with an import, and the examples."""
    for page in PAGES:
        blocks = [code for kind, code in _FENCED.findall(page.read_text()) if kind == "python"]
        for number, code in enumerate(filter(_BEGINS_WITH_IMPORT.match, blocks), 1):
            yield f"{name_of(page)}:{number}", code
    for example in sorted(DOCS.glob("examples/*.py")):
        if example.name not in RUN_ELSEWHERE:
            yield name_of(example), example.read_text()


PROGRAMS = dict(programs())


def prose(page):
    if page.suffix == ".ipynb":
        cells = nbformat.read(page, 4).cells
        return "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return _FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub names the headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield link


@pytest.mark.parametrize("page", [*PAGES, TOUR], ids=name_of)
def test_every_relative_link_resolves(page):
    assert not list(broken_links(page))


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A, `b`\n[1](#a-b) [2](page.md#c) ![3](gone.png) [4](https://example.org)")
    assert list(broken_links(page)) == ["page.md#c", "gone.png"]


def names_a_board(code):
    values = (node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant))
    return any(re.match(r"(ssh|pynq)(:|$)", str(value)) for value in values)


def test_the_exceptions_are_current():
    assert "README.md:1" in PROGRAMS
    assert NEEDS_A_BOARD.keys() == {name for name in PROGRAMS if names_a_board(PROGRAMS[name])}
    for example, test in RUN_ELSEWHERE.items():
        assert example in (ROOT / test).read_text()


@pytest.fixture
def few_samples_and_one_epoch(monkeypatch):
    """All that differs from a reader's run. The shipped sample stands in for any download."""
    load, check = ll.load, Schedule.__post_init__

    def check_and_cap(settings):
        check(settings)
        object.__setattr__(settings, "epochs", min(settings.epochs, 1))

    def load_few(source, limit=None, *rest, **keywords):
        source = "mnist-sample" if source in DOWNLOADS else source
        return load(source, min(limit or SAMPLES, SAMPLES), *rest, **keywords)

    monkeypatch.setattr(ll, "load", load_few)
    monkeypatch.setattr(Schedule, "__post_init__", check_and_cap)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PROGRAMS if not names_a_board(PROGRAMS[name])])
def test_a_program_runs(name, tmp_path, monkeypatch, few_samples_and_one_epoch):
    for file, text in READERS_FILES.items():
        (tmp_path / file).write_text(text)
    script = tmp_path / "program.py"
    script.write_text(PROGRAMS[name])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")


def test_the_notebook_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(TOUR, 4).cells)


@pytest.mark.slow
def test_the_notebook_learns_and_shows_its_curve(tmp_path):
    client = NotebookClient(nbformat.read(TOUR, 4), resources={"metadata": {"path": tmp_path}})
    outputs = [output for cell in client.execute().cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    estimator, module = map(float, re.findall(r"test accuracy ([\d.]+)%", printed))
    assert estimator > 94 and module > 88
    assert any("image/png" in output.get("data", {}) for output in outputs)

"""Pictures, and tables in Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lightloop.base.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def drawing(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of this size in inches, and then save it as PNG."""
    # Matplotlib takes seconds to import on a board, and prediction does not need it.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), constrained_layout=True)
    yield figure
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=120)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)

"""Draw the pictures of each named page, or of every page, by running the code above them."""

import io
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).parent


def draw(page: Path) -> None:
    """Save each ``figures/<page>.png`` or ``figures/<page>-<topic>.png`` that a page shows."""
    parts = re.split(rf"\]\((figures/{page.stem}(?:-\w+)?\.png)\)", page.read_text("utf-8"))
    namespace = {}
    for text, picture in zip(parts[::2], parts[1::2], strict=False):
        for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(compile(block, page.name, "exec"), namespace)
        save(picture, page)


def save(picture: str, page: Path) -> None:
    """Save the current figure, and close it."""
    if not plt.get_fignums():
        raise SystemExit(f"The code above {picture} in {page.name} draws nothing.")
    buffer = io.BytesIO()
    plt.savefig(buffer, format="png", dpi=80, bbox_inches="tight")
    plt.close("all")
    # A palette makes a noisy image's file about a third of the size.
    image = Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    image.save(DOCS / picture, optimize=True)
    print(f"Saved {picture}")


if __name__ == "__main__":
    plt.switch_backend("agg")
    for each in [DOCS / f"{name}.md" for name in sys.argv[1:]] or sorted(DOCS.glob("*.md")):
        draw(each)

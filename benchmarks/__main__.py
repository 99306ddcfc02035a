"""Run benchmarks by name, or all of them, and rewrite their tables in ``results``."""

import importlib
import sys
from pathlib import Path

import pymc_potts as pp

NAMES = [
    "answer", "kernels", "normalizer", "em", "ordinary", "brain", "selection", "posterior",
    "memory", "threads", "scaling", "calibration", "honesty", "likelihoods", "cohorts", "rasters",
]  # fmt: skip


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    info = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return f"{info['model name']}, family {info['cpu family']}"


def markdown(rows: list[dict]) -> str:
    def cell(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"

    columns = list({name: None for row in rows for name in row})
    lines = [
        columns,
        ["---"] * len(columns),
        *([cell(row.get(c, "")) for c in columns] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        with pp.threads(1):
            tables = list(importlib.import_module(f"benchmarks.{name}").tables())
        text = "\n".join([*map(markdown, tables), f"Measured on {processor()}.\n"])
        print(f"\n{name}\n\n{text}", flush=True)
        (Path(__file__).parent / "results" / f"{name}.md").write_text(text)

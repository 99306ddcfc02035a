"""The options that every example takes, and their shared figures."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

import pymc_potts as pp

TALK_METHODS = ("independent", "mean-field", "simulated-field", "mcvem", "mc2em", "gibbsian")


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--small", action="store_true", help="run quickly, on a little of the data")
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="folder for the results"
    )
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    args.sampling = {"chains": 2, "cores": 2, "random_seed": 0}
    if args.small:
        args.sampling |= {"draws": 20, "tune": 40, "cores": 1}
    return args


def panels(n_rows, n_columns, size=3.4):
    figsize = (size * n_columns, 0.9 * size * n_rows)
    return plt.subplots(n_rows, n_columns, figsize=figsize, layout="constrained")[1].ravel()


def show_image(ax, image, title, **style):
    ax.imshow(image, **{"cmap": "gray", "interpolation": "nearest", **style})
    ax.set(title=title, xticks=[], yticks=[])


def show_posterior(axes, idata, **where):
    pp.plot_segmentation(idata, ax=axes[0], **where).set_title("segmentation")
    pp.plot_uncertainty(idata, ax=axes[1], **where).set_title("uncertainty")


def print_summary(idata, var_names):
    table = pp.summary(idata, var_names, round_to=3)
    print(table.iloc[:, :7].to_string())


def save(args, name):
    path = args.output / f"{name}.png"
    plt.savefig(path, dpi=85)
    plt.close()
    print(f"Saved {path}")


def save_table(args, name, table):
    """Print a DataFrame of strings, and save it as Markdown."""
    lines = [
        [table.index.name, *table.columns],
        ["---"] * (1 + table.shape[1]),
        *table.itertuples(),
    ]
    (args.output / f"{name}.md").write_text(
        "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    )
    print(table.to_string())

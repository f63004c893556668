"""The commands' arguments."""

import argparse
from pathlib import Path

from inkml import __version__
from inkml.cli import review

HYDRA_COMMANDS = {
    "train": "fit a model and export its weights",
    "evaluate": "cross-validate a model, or run an experiment",
}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("inkml", description="Find handwriting that was added in a different ink.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    scoring = argparse.ArgumentParser(add_help=False)
    scoring.add_argument("--json", action="store_true", help="print one JSON record a line")
    scoring.add_argument(
        "--model", default="default", metavar="NAME_OR_FILE", help="default, paper_mlp or a weights file"
    )
    scoring.add_argument("--device", default="auto", metavar="D", help="auto, cpu, cuda, cuda:N or mps")
    scoring.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting, such as cube.method=p2p"
    )

    scan = commands.add_parser("scan", parents=[scoring], help="judge each page of files and folders")
    scan.add_argument("inputs", nargs="*", metavar="INPUT", help="files, folders or quoted globs")
    scan.add_argument("--files-from", type=Path, metavar="LIST", help="a text file with one input a line")
    scan.add_argument("--out", type=Path, metavar="DIR", help="write results here; the same command resumes")
    scan.add_argument("--regions", type=Path, metavar="CSV", help="word boxes to use: image,x0,y0,x1,y1")
    scan.add_argument(
        "--fields", type=Path, metavar="CSV", help="the zones that matter: field,x0,y0,x1,y1 as fractions of the image"
    )
    scan.add_argument("--report", action="store_true", help="write an HTML report, an overlay and an ink mask")
    scan.add_argument("--windows", action="store_true", help="add the sliding-window view")
    scan.add_argument("--workers", type=_positive, metavar="N", help="processes; with --ray, for each actor")
    scan.add_argument("--timeout", type=_positive, metavar="SECONDS", help="after which a file counts as hung")
    scan.add_argument("--ray", metavar="ADDRESS", help="score on a Ray cluster; 'local' starts one")

    compare = commands.add_parser("compare", parents=[scoring], help="compare the ink of two pieces of writing")
    for name in "ab":
        compare.add_argument(name, metavar=name.upper(), help="a crop, or FILE:x0,y0,x1,y1")
        compare.add_argument(
            f"--mask-{name}", type=Path, metavar="FILE", help="for a cube: not zero on the pixels to use"
        )
    compare.add_argument("--spectra", type=Path, metavar="CSV", help="for cubes: export both mean spectra")

    review.add_parsers(commands, _positive)
    for name, purpose in HYDRA_COMMANDS.items():
        commands.add_parser(name, help=f"{purpose}: [-m] KEY=VALUE...")
    demo = commands.add_parser("demo", help="scan simulated samples and write their reports")
    demo.add_argument("--out", type=Path, default=Path("inkml-demo"), metavar="DIR")
    return parser

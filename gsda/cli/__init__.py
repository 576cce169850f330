"""The `gsda` command. Each subcommand's module is imported only once it has been chosen."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from gsda import __version__
from gsda.runtime.machine import collect_less
from gsda.settings.errors import InputError


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="weights from a run, or a public checkpoint")
    add = parser.add_argument_group("a third party's model").add_argument
    add(
        "--classes", type=Path, metavar="FILE", help="class names, one a line, in the logits' order"
    )
    add("--code", metavar="MODULE:CALLABLE", help="builds the model from the number of classes")
    add("--channels-first", action="store_true", help="the model takes (batch, 3, points)")


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--points", type=int, help="points taken from a file (default: up to the model's, or 1,024)"
    )
    add("--up", choices=["y", "z"], default="y", help="the files' up axis (default: y)")


def _add_settings(parser: argparse.ArgumentParser, example: str) -> None:
    add = parser.add_argument
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"an option, as in {example}",
    )
    add("--seed", type=int, default=0)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gsda", description="Point cloud attacks and defenses.")
    parser.add_argument("--version", action="version", version=f"gsda {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    attack = command("attack", "make adversarial files, with a summary and a picture")
    _add_model(attack)
    attack.add_argument("files", type=Path, nargs="+", help="clouds or meshes")
    attack.add_argument("-o", "--out", type=Path, default=Path("adversarial"), metavar="FOLDER")
    attack.add_argument("--method", default="gsda-min", help="the attack (default: gsda-min)")
    attack.add_argument("--target", metavar="CLASS", help="the class to reach (default: any other)")
    attack.add_argument("--label", metavar="CLASS", help="the true class (default: the prediction)")
    _add_reading(attack)
    _add_settings(attack, "steps=100")

    spectrum = command("spectrum", "draw a cloud's graph spectrum and write it as CSV")
    spectrum.add_argument("file", type=Path, help="a cloud or mesh")
    spectrum.add_argument("-o", "--out", type=Path, default=Path("spectrum"), metavar="FOLDER")
    spectrum.add_argument("-k", type=int, default=10, help="neighbours in the graph (default: 10)")
    spectrum.add_argument("--keep", type=int, help="size of the low band (default: 400 in 1,024)")
    _add_reading(spectrum)

    evaluate = command("evaluate", "judge adversarial sets, or classify files; prints CSV")
    _add_model(evaluate)
    evaluate.add_argument("files", type=Path, nargs="+", help="sets (.h5, .npz), clouds or meshes")
    evaluate.add_argument("--name", help="which set, of a file that holds several")
    evaluate.add_argument("--defense", help="a defense on the input")
    evaluate.add_argument("--defense-weights", type=Path, metavar="FILE")
    _add_reading(evaluate)
    _add_settings(evaluate, "alpha=1.5")

    export = command("export", "write a run's adversarial set as IF-Defense's .npz or as PLY")
    export.add_argument("shards", type=Path, nargs="+", help="the set's .h5 files")
    export.add_argument(
        "-o", "--out", type=Path, required=True, help="NAME.npz, or a folder for PLY"
    )
    export.add_argument("--name", help="which set, of a file that holds several")

    init = command("init", "lay out a study in which `snakemake --cores 8 report` works")
    init.add_argument("folder", type=Path)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    collect_less()
    try:
        import_module(f"gsda.cli.{options.command}").run(options)
    except (InputError, OSError) as error:
        print(f"gsda: {type(error).__name__}: {error}", file=sys.stderr)
        return 2
    return 0

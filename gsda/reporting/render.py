"""Tables and figures into LaTeX and HTML, with users' text kept as text."""

import base64
import shutil
import subprocess
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2

from gsda.reporting.records import Records
from gsda.reporting.tables import BUILDERS
from gsda.runtime.files import atomic, write_text
from gsda.settings.errors import InputError

_TEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*-`"},  # else options of a line break, or ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "×": r"$\times$",
    "\N{EN DASH}": "--",
}


def tex(text: object) -> str:
    """`text` as LaTeX that prints it. A letter that pdflatex lacks appears as its code point."""

    def escaped(letter: str) -> str:
        if letter.isspace():
            return " "
        known = letter.isprintable() and ord(letter) < 0x180 and letter not in "ĦħĸĿŀŉŦŧſ"
        return _TEX.get(letter, letter if known else f"(U+{ord(letter):04X})")

    letters = unicodedata.normalize("NFC", str(text))
    # A lone hyphen is harmless, and reads better bare.
    bare = {"-"} if "--" not in letters else set()
    return "".join(letter if letter in bare else escaped(letter) for letter in letters)


class Renderer:
    def __init__(self, templates: Path, folder: Path) -> None:
        self.folder = folder
        shared: dict[str, Any] = {
            "loader": jinja2.FileSystemLoader(templates),
            "undefined": jinja2.StrictUndefined,
            "trim_blocks": True,
            "lstrip_blocks": True,
            "keep_trailing_newline": True,
        }
        self._html = jinja2.Environment(autoescape=True, **shared)
        self._tex = jinja2.Environment("<%", "%>", "<<", ">>", "<#", "#>", finalize=tex, **shared)

    def table(self, name: str, records: Records) -> None:
        table = BUILDERS[name](records)
        text = self._tex.get_template("table.tex.j2").render(name=name, table=table)
        write_text(self.folder / f"{name}.tex", text)
        write_text(self.folder / f"{name}.txt", table.text())

    def pages(
        self, records: Records, tables: Sequence[str], figures: Sequence[str], shapes: list[Any]
    ) -> None:
        """report.tex and index.html, over the tables and figures that are in the folder."""
        from gsda.reporting.figures import DRAWERS
        from gsda.reporting.records import label

        content = {
            "tables": {name: BUILDERS[name](records) for name in BUILDERS if name in tables},
            "figures": {name: DRAWERS[name].__doc__ for name in figures},
            "origin": records.provenances[0],
            "devices": sorted({provenance["device"] for provenance in records.provenances}),
        }
        write_text(
            self.folder / "report.tex", self._tex.get_template("report.tex.j2").render(content)
        )
        images = {
            n: base64.b64encode((self.folder / f"{n}.png").read_bytes()).decode() for n in figures
        }
        viewed = [
            {
                "title": s["title"],
                "clouds": [
                    {
                        "name": "Clean" if n == "clean" else label(n),
                        "points": c["points"],
                        "moved": c["moved"],
                    }
                    for n, c in s["clouds"].items()
                ],
            }
            for s in shapes
        ]
        page = self._html.get_template("index.html.j2").render(
            content, images=images, shapes=viewed
        )
        write_text(self.folder / "index.html", page)


def compile_pdf(folder: Path) -> None:
    """report.pdf from report.tex, leaving none of LaTeX's other files behind."""
    with TemporaryDirectory() as scratch, atomic(folder / "report.pdf") as pdf:
        options = "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape"
        command = ["pdflatex", *options, f"-output-directory={scratch}", "report.tex"]
        run = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
        )
        if run.returncode:
            reason = next((line for line in run.stdout.splitlines() if line.startswith("!")), "")
            raise InputError(f"{folder / 'report.tex'}: pdflatex failed: {reason}")
        shutil.copyfile(Path(scratch, "report.pdf"), pdf)

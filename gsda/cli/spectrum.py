"""gsda spectrum"""

from argparse import Namespace

import numpy as np
import pandas as pd

from gsda.cli.shared import Framed
from gsda.evaluation.examples import bands
from gsda.reporting.figures import save_figure
from gsda.reporting.records import to_csv
from gsda.runtime.files import write_text
from gsda.settings.registry import DEFENSES


def run(options: Namespace) -> None:
    graph = DEFENSES["lowpass"].options({"k": options.k, "keep": options.keep})
    found = bands(Framed.read(options.file, options).cloud[0].numpy(), **graph)
    table = pd.DataFrame(found["coefficients"], columns=["x", "y", "z"])
    energy = (table**2).sum(axis=1)
    table.insert(0, "frequency", found["frequencies"])
    table["band"] = np.repeat(list(found["sizes"]), list(found["sizes"].values()))
    stem = options.out / f"{options.file.stem}.spectrum"
    write_text(f"{stem}.csv", to_csv(table))
    save_figure("bands", {"bands": found}, f"{stem}.png")
    for band, count in found["sizes"].items():
        share = energy[table.band == band].sum() / (energy.sum() or 1)
        print(f"{band} band: {count} frequencies, {share:.3%} of the energy")
    print(f"Wrote {stem}.csv and {stem}.png")

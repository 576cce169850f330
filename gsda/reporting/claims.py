"""The paper's testable claims, in our words, each with a verdict computed from paired records.

A claim is a list of comparisons, each a paired difference that it needs above a bound. It holds if
every 95% interval lies above its bound. It does not hold if one lies below even when widened for
the number of comparisons (Bonferroni). Otherwise it is undecided at this scale.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import pandas as pd

from gsda.reporting import statistics
from gsda.reporting.records import PAIR, Cell, Records, label
from gsda.reporting.statistics import Estimate
from gsda.reporting.table import Entry, Table, number
from gsda.settings.registry import ATTACKS, UNTARGETED

HOLDS, FAILS, UNDECIDED = "holds", "does not hold", "undecided at this scale"
_RIVALS = [name for name in ATTACKS if name not in ("gsda++", "gsda-min", *UNTARGETED)]
_NAMED_RIVALS = "geoa3", "3d-adv", "si-adv"  # without these, least distortion is not shown


@dataclass(frozen=True)
class Comparison:
    what: str
    differences: pd.Series | None  # by attack; None if it was not run
    is_rate: bool
    bound: float = 0

    def estimate(self, level: float = 0.95) -> Estimate:
        if self.differences is None:
            return statistics.NOTHING
        frame = self.differences.rename("difference").reset_index()
        estimator = statistics.rate_difference if self.is_rate else statistics.mean
        return estimator(frame.difference, frame["shape"], level)


def _hits(cell: Cell, column: str) -> pd.Series:
    return cell.rows.set_index(PAIR)[column].astype(float)


def _rates(
    what: str, first: Cell | None, second: Cell | None, column: str = "success", bound: float = 0
) -> Comparison:
    """How much higher the rate is in `first`."""
    if not first or not second:
        return Comparison(what, None, True)
    return Comparison(what, (_hits(first, column) - _hits(second, column)).dropna(), True, bound)


def _excess(what: str, first: Cell | None, second: Cell | None, metric: str) -> Comparison:
    """How much larger `first` is, as a share of `second`'s mean, where both succeed."""
    if not first or not second:
        return Comparison(what, None, False)
    a, b = (_hits(cell, metric)[_hits(cell, "success") > 0] for cell in (first, second))
    differences = (a - b).dropna()
    return Comparison(what, differences / (b[differences.index].mean() or 1), False)


def _least_distortion(records: Records) -> Iterator[Comparison]:
    for victim, rival in product(records.names("comparison", "victim", "victims"), _RIVALS):
        theirs, ours = (records.cell("comparison", victim, a) for a in (rival, "gsda++"))
        if not theirs and rival in _NAMED_RIVALS:
            yield Comparison(f"{label(rival)} over GSDA++, {label(victim)}", None, False)
        for metric in ("l2", "chamfer", "hausdorff", "curvature") if theirs else ():
            conceded = metric == "chamfer" and rival in ("3d-adv", "si-adv")
            found = _excess(
                f"{label(rival)} over GSDA++, {metric}, {label(victim)}", theirs, ours, metric
            )
            if not conceded and found.estimate().n > 1:  # it applies, and both succeed
                yield found


def _less_spectral_change(records: Records) -> Iterator[Comparison]:
    for victim in records.names("comparison", "victim", "victims"):
        theirs, ours = (records.cell("comparison", victim, a) for a in ("geoa3", "gsda++"))
        yield _excess(f"GeoA3 over GSDA++, {label(victim)}", theirs, ours, "spectral")


def _easier_victims(records: Records) -> Iterator[Comparison]:
    for pair in product(("pointnet++", "dgcnn", "point-transformer"), ("pointnet", "pointmlp")):
        hard, easy = (records.cell("comparison", victim, "gsda++") for victim in pair)
        yield _excess(
            "{} over {}, GSDA++'s Chamfer".format(*map(label, pair)), hard, easy, "chamfer"
        )


def _robust(when: str, threat: str) -> Callable[[Records], Iterator[Comparison]]:
    def comparisons(records: Records) -> Iterator[Comparison]:
        for cell in records.where(experiment="transforms", attack="gsda++", threat=threat):
            victim, (stage, _, change) = cell.keys["victim"], cell.keys["variant"].partition(": ")
            if stage == when:
                plain = records.cell("transforms", victim, "gsda++")
                yield _rates(
                    f"change in success, {change}, {label(victim)}", cell, plain, bound=-0.1
                )

    return comparisons


def _protection(records: Records, victim: str, attack: str) -> Comparison:
    control, lowpass = (
        records.cell(
            "table7", victim, attack, variant="confident", threat=threat, training=training
        )
        for threat, training in (("control", "control"), ("transferred", "lowpass"))
    )
    return _rates(f"control over low-pass, {label(attack)}, {label(victim)}", control, lowpass)


def _defends(records: Records) -> Iterator[Comparison]:
    for victim in records.names("table7", "victim", "main_victims"):
        yield from (_protection(records, victim, attack) for attack in ("gsda++", "gsda"))


def _defends_geoa3_less(records: Records) -> Iterator[Comparison]:
    for victim, attack in product(
        records.names("table7", "victim", "main_victims"), ("gsda++", "gsda")
    ):
        a, b = (_protection(records, victim, name).differences for name in (attack, "geoa3"))
        what = f"protection from {label(attack)} over that from GeoA3, {label(victim)}"
        yield Comparison(what, None if a is None or b is None else (a - b).dropna(), True)


def _keeps_accuracy(records: Records) -> Iterator[Comparison]:
    for victim in records.names("table8", "victim", "main_victims"):
        lowpass, plain = (records.cell("table8", victim, training=t) for t in ("lowpass", "clean"))
        yield _rates(f"change in accuracy, {label(victim)}", lowpass, plain, "correct", -0.02)


CLAIMS: dict[str, Callable[[Records], Iterator[Comparison]]] = {
    "GSDA++ distorts least, but for the Chamfer distance of 3D-ADV and SI-Adv": _least_distortion,
    "GSDA++ changes the spectrum less than GeoA3": _less_spectral_change,
    "PointNet and PointMLP are the easier victims": _easier_victims,
    "GSDA++ works on rotated and scaled inputs (within 10 points)": _robust("before", "white-box"),
    "Its examples survive rotation and scaling (within 10 points)": _robust("after", "oblivious"),
    "Low-pass training defends against GSDA++ and GSDA beyond the control": _defends,
    "Low-pass training defends less against GeoA3": _defends_geoa3_less,
    "Low-pass training keeps clean accuracy (within 2 points)": _keeps_accuracy,
}


def verdict(comparisons: list[Comparison]) -> str:
    widened = 1 - 0.05 / max(len(comparisons), 1)
    if any(one.estimate(widened).high < one.bound for one in comparisons):
        return FAILS
    supported = [one.estimate().low > one.bound for one in comparisons]
    return HOLDS if supported and all(supported) else UNDECIDED


def _evidence(comparisons: list[Comparison]) -> str:
    run = [(one, found) for one in comparisons if (found := one.estimate()).n > 1]
    if not run:
        return "Not run."
    support = sum(found.low > one.bound for one, found in run)
    against = sum(found.high < one.bound for one, found in run)
    missing = f"; {len(comparisons) - len(run)} not run" * (len(run) < len(comparisons))
    worst, found = min(run, key=lambda pair: pair[1].high - pair[0].bound)
    return (
        f"Of {len(comparisons)} comparisons, {support} for and {against} against{missing}. "
        f"Least favourable: {worst.what}: {number(found, 100, 1)} "
        f"{'points' if worst.is_rate else 'percent'}, {found.n:,} pairs."
    )


def claims_table(records: Records) -> Table:
    rows: list[list[Entry | str]] = []
    for claim, compare in CLAIMS.items():
        comparisons = list(compare(records))
        rows.append([claim, verdict(comparisons), _evidence(comparisons)])
    caption = (
        "A claim holds if the 95% interval of every paired comparison supports it, and does not "
        "hold if one contradicts it after Bonferroni's correction. Distances are compared where "
        "both attacks succeed, and protection on the high-confidence examples. Intervals cover "
        f"the choice of shapes, not of training seeds. {records.setting('table7')}"
    )
    return Table("The paper's claims", caption, ["Claim", "Verdict", "Evidence"], rows, prose=True)

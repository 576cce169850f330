"""Every table of the report, as a function of the records."""

from collections.abc import Callable, Iterable, Iterator

import pandas as pd

from gsda.reporting import statistics
from gsda.reporting.claims import claims_table
from gsda.reporting.records import PAIR, Cell, Records, label
from gsda.reporting.table import DASH, NOT_RUN, SCALED, Entry, Table, number, percent, shown
from gsda.settings.registry import ATTACKS, DEFENSES

Row = list[Entry | str]

_RATES = "Rates in percent; brackets hold 95% intervals, clustered by shape."
_DISTANCES = (
    "Distances are means over successful attacks. l2 is the norm of the displacement; Chamfer the "
    "mean squared distance to the nearest point, summed over both directions; Hausdorff the "
    "largest squared distance to the clean cloud."
)


def _caption(records: Records, experiment: str, *sentences: str, departures: bool = False) -> str:
    methods = [ATTACKS.get(name) for name in records.names(experiment, "attack")]
    methods += [DEFENSES.get(name) for name in records.names(experiment, "defense") if departures]
    notes = [method.note for method in methods if method and method.note]
    return " ".join([*sentences, *notes, records.setting(experiment)])


def _distortion(metrics: Iterable[str]) -> tuple[list[str], Callable[[Cell | None], Row]]:
    """Headings and entries for success and these distances."""
    names = list(metrics)
    headings = ["Success", *(SCALED[name][0] for name in names)]
    return headings, lambda cell: [shown(cell, name) for name in ["success", *names]]


def _trainings(records: Records, experiment: str, victim: str) -> list[str]:
    found = [cell.keys["training"] for cell in records.where(experiment=experiment, victim=victim)]
    listed = [*records.scope.get("trainings", {}).get(victim, []), *found]
    return [t for t in dict.fromkeys(listed) if t not in ("clean", "control")]


def _defended_rows(records: Records, variant: str, columns: int) -> Iterator[Row]:
    for victim in records.names("table7", "victim", "main_victims"):
        for training in _trainings(records, "table7", victim):
            for attack in records.names("table7", "attack", "main_attacks"):
                threats = ["white-box", "transferred", "control", "white-box"]
                tested = ["clean", training, "control", training]
                cells = [
                    records.cell("table7", victim, attack, threat=a, training=b, variant=variant)
                    for a, b in zip(threats, tested, strict=True)
                ]
                rates = [shown(c, m) for c in cells[:columns] for m in ("success", "misclassified")]
                yield [label(victim), label(training), label(attack), *rates]


def _defended_table(records: Records, title: str, variant: str, columns: int, more: str) -> Table:
    caption = _caption(
        records,
        "table7",
        "Hit: the target class is predicted. Wrong: any class but the true one is. No defense: "
        "made and tested on the plain victim. Transferred: the same clouds on the victim with the "
        "named training. Control: the same clouds on a plain victim from another seed.",
        more,
        "Every model of a victim classifies each of its clean shapes correctly.",
        _RATES,
    )
    groups = [(name, 2) for name in ("No defense", "Transferred", "Control", "White-box")[:columns]]
    headings = ["Victim", "Training", "Attack", *["Hit", "Wrong"] * columns]
    return Table(
        title, caption, headings, list(_defended_rows(records, variant, columns)), 3, groups
    )


def table7(records: Records) -> Table:
    title = "Table VII. Attack success with and without defensive training"
    return _defended_table(
        records,
        title,
        "standard",
        4,
        "White-box: made and tested on the victim with the named training.",
    )


def table7_confident(records: Records) -> Table:
    cells = records.where(experiment="table7", variant="confident")
    margin = max((cell.options["margin"] for cell in cells), default=0)
    more = f"These attacks seek a logit margin of {margin:g}, since minimal ones hardly transfer."
    return _defended_table(
        records, "Table VII, repeated with high confidence", "confident", 3, more
    )


def table7_distortion(records: Records) -> Table:
    headings, entries = _distortion(["median_l2", "l2", "chamfer", "hausdorff"])
    rows: list[Row] = [
        [label(v), label(a), label(t), *entries(records.cell("table7", v, a, training=t))]
        for v in records.names("table7", "victim", "main_victims")
        for a in records.names("table7", "attack", "main_attacks")
        for t in ["clean", *_trainings(records, "table7", v)]
    ]
    title = "Table VII, the distortion that white-box attacks needed"
    caption = _caption(records, "table7", _DISTANCES, _RATES)
    return Table(title, caption, ["Victim", "Attack", "Training", *headings], rows, 3)


def table8(records: Records) -> Table:
    rows: list[Row] = []
    for victim in records.names("table8", "victim", "main_victims"):
        for training in ["clean", "control", *_trainings(records, "table8", victim)]:
            cell = records.cell("table8", victim, training=training)
            rates = shown(cell, "accuracy"), shown(cell, "class_accuracy")
            rows.append([label(victim), label(training), *rates])
    what = "On all of the test shapes, after the last epoch; every training takes as many steps."
    title = "Table VIII. Accuracy on clean clouds"
    headings = ["Victim", "Training", "Overall", "Mean class"]
    return Table(title, _caption(records, "table8", what, _RATES), headings, rows, 2)


def comparison(records: Records) -> Table:
    metrics = ["l2", "chamfer", "hausdorff", "curvature", "spectral", "low_band", "seconds"]
    headings, entries = _distortion(metrics)
    rows: list[Row] = [
        [label(victim), label(attack), *entries(records.cell("comparison", victim, attack))]
        for victim in records.names("comparison", "victim", "victims")
        for attack in records.names("comparison", "attack", "attacks")
    ]
    cells = records.where(experiment="comparison")
    devices = sorted({note["device"] for cell in cells for note in cell.notes if "device" in note})
    caption = _caption(
        records,
        "comparison",
        _DISTANCES,
        "Spectral is the norm of the spectrum's change in the clean basis, which equals l2, and "
        "low band its part in the lowest 39% of frequencies. A dash marks a distance that does "
        f"not apply, or no success. Seconds an attack, in batches, on {' and '.join(devices)}.",
        _RATES,
    )
    return Table("White-box attacks compared", caption, ["Victim", "Attack", *headings], rows, 2)


def transfer(records: Records) -> Table:
    victims = records.names("transfer", "victim", "victims")

    def entries(source: str, attack: str, victim: str) -> Row:
        threat = "white-box" if victim == source else "transferred"
        cell = records.cell("transfer", victim, attack, source=source, threat=threat)
        return [shown(cell), shown(cell, "misclassified")]

    rows: list[Row] = [
        [label(source), label(attack), *(e for v in victims for e in entries(source, attack, v))]
        for source in victims
        for attack in records.names("transfer", "attack", "attacks")
    ]
    what = "Target hit and misclassification, on shapes that both victims classify correctly."
    return Table(
        "Transfer between victims",
        _caption(records, "transfer", what, _RATES),
        ["Made on", "Attack", *["Hit", "Wrong"] * len(victims)],
        rows,
        2,
        [(label(victim), 2) for victim in victims],
    )


def _guarded(records: Records) -> Iterator[tuple[str, str, list[Cell]]]:
    """Each victim with each of its defenses, and the cells of the pair."""
    for victim in records.names("defenses", "victim"):
        for defense in ["none", *records.names("defenses", "defense")]:
            if cells := records.where(experiment="defenses", victim=victim, defense=defense):
                yield victim, defense, cells


def _defense_label(defense: str) -> str:
    return "No defense" if defense == "none" else label(defense)


def defenses(records: Records) -> Table:
    pairs, rows = list(_guarded(records)), []
    for victim in records.names("defenses", "victim"):
        for attack in ["none", *records.names("defenses", "attack", "attacks")]:
            for threat in ["clean"] if attack == "none" else ["oblivious", "adaptive"]:
                found = {
                    (cell.keys["defense"]): cell
                    for cell in records.where(experiment="defenses", victim=victim, attack=attack)
                    if cell.keys["threat"] in (threat, "white-box")
                }
                if threat == "adaptive" and set(found) <= {"none"}:
                    continue
                metric = "accuracy" if attack == "none" else "success"
                own = {defense for v, defense, _ in pairs if v == victim}
                entries = [
                    shown(found.get(defense), metric) if defense in own else DASH
                    for defense in ["none", *records.names("defenses", "defense")]
                ]
                names = ["Clean accuracy", ""] if attack == "none" else [label(attack), threat]
                rows.append([label(victim), *names, *entries])
    caption = _caption(
        records,
        "defenses",
        "Oblivious attacks are made on the undefended victim. Adaptive ones are made through the "
        "defense, on fewer shapes, and averaged over its draws if it is random; success is judged "
        "on fresh draws.",
        _RATES,
        departures=True,
    )
    headings = map(_defense_label, ["none", *records.names("defenses", "defense")])
    return Table(
        "Success under each defense", caption, ["Victim", "Attack", "Threat", *headings], rows, 3
    )


def budgets(records: Records) -> Table:
    limits, rows = records.scope["distortion_budgets"], []
    for victim, defense, cells in _guarded(records):
        attacked = [cell.rows for cell in cells if cell.keys["attack"] != "none"]
        attempts = pd.concat([r for r in attacked if r.l2.notna().any()] or attacked)
        # Only the shapes that the adaptive attacks covered have met every attack.
        adaptive = records.where(experiment="defenses", victim=victim, threat="adaptive")
        if adaptive:
            attempts = attempts.merge(adaptive[0].rows[PAIR])
        attempts["l2"] = attempts.l2.where(attempts.success)
        least = attempts.groupby(PAIR).l2.min().reset_index()
        rates = [percent(statistics.rate(least.l2 <= limit, least["shape"])) for limit in limits]
        rows.append([label(victim), _defense_label(defense), *rates])
    what = (
        "The share of shapes and targets on which any attack that moves points, oblivious or "
        "adaptive, succeeds within the l2 budget; on the shapes of the adaptive attacks."
    )
    headings = ["Victim", "Defense", *(f"l2 up to {limit:g}" for limit in limits)]
    caption = _caption(records, "defenses", what, _RATES)
    return Table("The worst case over attacks", caption, headings, rows, 2)  # type: ignore[arg-type]


def learned(records: Records) -> Table:
    rows: list[Row] = []
    for cell in records.where(experiment="defenses", attack="none"):
        if "errors" in cell.notes[0]:
            errors = pd.concat([pd.DataFrame(note["errors"]) for note in cell.notes]).reset_index()
            errors["gain"] = errors.nothing - errors.trained
            entries = [
                number(statistics.mean(errors[key], errors["index"]), 1e3)
                if key in errors
                else DASH
                for key in ("nothing", "untrained", "trained", "gain")
            ]
            row: Row = [label(cell.keys["defense"]), *entries]
            rows += [row] * (row not in rows)
    what = (
        "Errors ×1e3 on test shapes. DUP-Net and IF-Defense: the Chamfer distance from a noisy "
        "half of a cloud, restored, to its unseen half. GVG: the distance from the tip of a gather "
        "vector to the centre. Gain is over doing nothing, shape by shape."
    )
    headings = ["Defense", "Doing nothing", "Untrained", "Trained", "Gain"]
    return Table(
        "What the learned defenses learned",
        _caption(records, "defenses", what, departures=True),
        headings,
        rows,
    )


def certified(records: Records) -> Table:
    sizes = [0, 1, 2, 4, 8, 16, 32]
    cells = records.where(experiment="defenses", attack="none", defense="pointguard")
    rows: list[Row] = [
        [label(cell.keys["victim"])]
        + [
            percent(statistics.rate(r.correct & (r.certified >= size), r["shape"]), 1)
            for size in sizes
        ]
        for cell in cells
        for r in [cell.rows]
    ]
    votes = (
        "{votes:,} votes on subsets of {subset} points. ".format(**cells[0].options)
        if cells
        else ""
    )
    what = (
        f"{votes}The share of test shapes whose vote is right and provably stays so when that many "
        "points are modified, added or deleted, with probability 0.999."
    )
    return Table(
        "PointGuard's certified accuracy",
        _caption(records, "defenses", what, _RATES),
        ["Base classifier", *map(str, sizes)],
        rows or [["PointGuard", *[NOT_RUN] * len(sizes)]],
        1,
        [("Points changed", len(sizes))],
    )


def transforms(records: Records) -> Table:
    changes = [
        v.removeprefix("after: ") for v in records.names("transforms", "variant") if "after" in v
    ]
    rows: list[Row] = []
    for victim in records.names("transforms", "victim"):
        for attack in records.names("transforms", "attack", "main_attacks"):
            plain = records.cell("transforms", victim, attack)
            rows.append([label(victim), label(attack), "none", shown(plain, "clean_accuracy")])
            rows[-1] += [shown(plain), shown(plain), shown(plain, "l2")]
            for change in changes:
                before = records.cell("transforms", victim, attack, variant=f"before: {change}")
                after = records.cell(
                    "transforms", victim, attack, variant=f"after: {change}", threat="oblivious"
                )
                rows.append([label(victim), label(attack), change, shown(after, "clean_accuracy")])
                rows[-1] += [shown(after), shown(before), shown(before, "l2")]
    what = (
        "After: the finished example is turned (degrees about the up axis) or scaled. Before: the "
        "clean cloud is, and the attack is made on it. Clean is the accuracy on the transformed "
        "clean shapes."
    )
    headings = [
        "Victim",
        "Attack",
        "Transform",
        "Clean",
        "Success after",
        "Success before",
        "l2 before",
    ]
    return Table(
        "Rotation and scaling", _caption(records, "transforms", what, _RATES), headings, rows, 3
    )


def ablation(records: Records) -> Table:
    headings, entries = _distortion(["l2", "chamfer", "hausdorff", "curvature", "low_band"])
    rows: list[Row] = [
        [
            label(victim),
            variant,
            *entries(records.cell("ablation", victim, "gsda++", variant=variant)),
        ]
        for victim in records.names("ablation", "victim")
        for variant in records.names("ablation", "variant")
    ]
    what = (
        "One option at a time: k is the graph's K, keep the low band's size b, terms the "
        "polynomial's length, beta2 the low band's weight, and band the frequencies that may "
        "change."
    )
    caption = _caption(records, "ablation", what, _DISTANCES, _RATES)
    return Table("Ablations of GSDA++", caption, ["Victim", "Setting", *headings], rows, 2)


BUILDERS: dict[str, Callable[[Records], Table]] = {
    "claims": claims_table,
    **{
        build.__name__.replace("_", "-"): build
        for build in (
            table7,
            table7_confident,
            table7_distortion,
            table8,
            comparison,
            transfer,
            defenses,
            budgets,
            learned,
            certified,
            transforms,
            ablation,
        )
    },
}

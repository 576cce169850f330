"""Tables VII and VIII: what defensive training does."""

from collections.abc import Iterator

from gsda.reporting.records import Records, label
from gsda.reporting.table import Table, shown
from gsda.reporting.tables.shared import DEFINITIONS, RATES, Row, caption_of, distortion_columns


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
    caption = caption_of(
        records,
        "table7",
        "Hit: the target class is predicted. Wrong: any class but the true one is. No defense: "
        "made and tested on the plain victim. Transferred: the same clouds on the victim with the "
        "named training. Control: the same clouds on a plain victim from another seed.",
        more,
        "Every model of a victim classifies each of its clean shapes correctly.",
        RATES,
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
    headings, entries = distortion_columns(["median_l2", "l2", "chamfer", "hausdorff"])
    rows: list[Row] = [
        [label(v), label(a), label(t), *entries(records.cell("table7", v, a, training=t))]
        for v in records.names("table7", "victim", "main_victims")
        for a in records.names("table7", "attack", "main_attacks")
        for t in ["clean", *_trainings(records, "table7", v)]
    ]
    title = "Table VII, the distortion that white-box attacks needed"
    caption = caption_of(records, "table7", DEFINITIONS, RATES)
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
    return Table(title, caption_of(records, "table8", what, RATES), headings, rows, 2)

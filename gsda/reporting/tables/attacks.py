"""The tables that compare attacks."""

from gsda.reporting.records import Records, label
from gsda.reporting.table import Table, shown
from gsda.reporting.tables.shared import DEFINITIONS, RATES, Row, caption_of, distortion_columns


def comparison(records: Records) -> Table:
    metrics = ["l2", "chamfer", "hausdorff", "curvature", "spectral", "low_band", "seconds"]
    headings, entries = distortion_columns(metrics)
    rows: list[Row] = [
        [label(victim), label(attack), *entries(records.cell("comparison", victim, attack))]
        for victim in records.names("comparison", "victim", "victims")
        for attack in records.names("comparison", "attack", "attacks")
    ]
    cells = records.where(experiment="comparison")
    devices = sorted({note["device"] for cell in cells for note in cell.notes if "device" in note})
    caption = caption_of(
        records,
        "comparison",
        DEFINITIONS,
        "Spectral is the norm of the spectrum's change in the clean basis, which equals l2, and "
        "low band its part in the lowest 39% of frequencies. A dash marks a distance that does "
        f"not apply, or no success. Seconds an attack, in batches, on {' and '.join(devices)}.",
        RATES,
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
        caption_of(records, "transfer", what, RATES),
        ["Made on", "Attack", *["Hit", "Wrong"] * len(victims)],
        rows,
        2,
        [(label(victim), 2) for victim in victims],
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
        "Rotation and scaling", caption_of(records, "transforms", what, RATES), headings, rows, 3
    )


def ablation(records: Records) -> Table:
    headings, entries = distortion_columns(["l2", "chamfer", "hausdorff", "curvature", "low_band"])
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
    caption = caption_of(records, "ablation", what, DEFINITIONS, RATES)
    return Table("Ablations of GSDA++", caption, ["Victim", "Setting", *headings], rows, 2)

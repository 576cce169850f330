"""The tables that compare defenses."""

from collections.abc import Iterator

import pandas as pd

from gsda.reporting import statistics
from gsda.reporting.records import PAIR, Cell, Records, label
from gsda.reporting.table import DASH, NOT_RUN, Table, number, percent, shown
from gsda.reporting.tables.shared import RATES, Row, caption_of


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
                    cell.keys["defense"]: cell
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
    caption = caption_of(
        records,
        "defenses",
        "Oblivious attacks are made on the undefended victim. Adaptive ones are made through the "
        "defense, on fewer shapes, and averaged over its draws if it is random; success is judged "
        "on fresh draws. PointGuard and GVG have weights of their own, so oblivious attacks must "
        "also transfer to them. Where clean accuracy is not on all test shapes, the classes have "
        "equal shares, which makes it differ from Table VIII's.",
        RATES,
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
    caption = caption_of(records, "defenses", what, RATES)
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
        caption_of(records, "defenses", what, departures=True),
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
        caption_of(records, "defenses", what, RATES),
        ["Base classifier", *map(str, sizes)],
        rows or [["PointGuard", *[NOT_RUN] * len(sizes)]],
        1,
        [("Points changed", len(sizes))],
    )

"""Every table of the report, in its order, as a function of the records."""

from collections.abc import Callable

from gsda.reporting.claims import claims_table
from gsda.reporting.records import Records
from gsda.reporting.table import Table
from gsda.reporting.tables import attacks, defenses, training

BUILDERS: dict[str, Callable[[Records], Table]] = {
    "claims": claims_table,
    "table7": training.table7,
    "table7-confident": training.table7_confident,
    "table7-distortion": training.table7_distortion,
    "table8": training.table8,
    "comparison": attacks.comparison,
    "transfer": attacks.transfer,
    "defenses": defenses.defenses,
    "budgets": defenses.budgets,
    "learned": defenses.learned,
    "certified": defenses.certified,
    "transforms": attacks.transforms,
    "ablation": attacks.ablation,
}

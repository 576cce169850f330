"""Every victim, attack and defense by name, with its options and their defaults."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from gsda.settings.errors import InputError, unknown

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Options = dict[str, Any]

# An option has the same name and range wherever it appears. None scales with the cloud's size.
OPTION_TYPES: dict[str, Any] = {
    **dict.fromkeys(["steps", "rounds", "terms", "groups", "votes", "subset", "k"], PositiveInt),
    **dict.fromkeys(["lr", "epsilon", "beta1", "beta1_max"], Positive),
    **dict.fromkeys(["margin", "kappa", "alpha", "beta2"], NonNegative),
    **dict.fromkeys(["chamfer", "hausdorff", "curvature", "low_band"], NonNegative),
    **dict.fromkeys(["keep", "count"], PositiveInt | None),
    "band": Literal["all", "low", "middle", "high"],
    "distance": Literal["chamfer", "hausdorff"],
    "norm": Literal["l2", "linf"],
    "targeted": bool,
    "gamma": Share,
    "momentum": Share,
    "drop": NonNegativeInt | None,
}


@dataclass(frozen=True)
class Method:
    """A named piece of code, imported only when it is needed."""

    code: str  # module:callable
    label: str
    defaults: Options = field(default_factory=dict)
    random: bool = False  # a defense whose output depends on its seed
    trained: Literal["", "network", "victim"] = ""  # what must be trained for a defense
    note: str = ""  # a departure from the original, printed under the tables

    @property
    def module(self) -> str:
        return self.code.partition(":")[0]

    def load(self) -> Callable[..., Any]:
        module, _, name = self.code.partition(":")
        try:
            return getattr(import_module(module), name)
        except (ImportError, AttributeError) as error:
            raise InputError(f"cannot import {self.code!r}: {error}") from error

    def options(self, given: Mapping[str, Any]) -> Options:
        """The defaults overlaid with `given`, which is checked."""
        options = dict(self.defaults)
        for key, value in given.items():
            if key not in options:
                raise unknown(f"setting of {self.label}", key, options)
            try:
                options[key] = TypeAdapter(OPTION_TYPES[key]).validate_python(value)
            except ValidationError as error:
                raise InputError(f"{key}={value!r}: {error.errors()[0]['msg']}") from None
        return options


def _attack(code: str, label: str, note: str = "", /, **defaults: Any) -> Method:
    # A minimal example lies on the decision boundary; the margin keeps it on the right side.
    return Method(f"gsda.attacks.{code}", label, {"margin": 0.05, **defaults}, note=note)


def _defense(code: str, label: str, defaults: Options, **traits: Any) -> Method:
    return Method(f"gsda.defenses.{code}", label, defaults, **traits)


VICTIMS = {
    "pointnet": Method("gsda.models.pointnet:PointNet", "PointNet"),
    "pointnet++": Method("gsda.models.pointnet2:PointNet2", "PointNet++"),
    "dgcnn": Method("gsda.models.dgcnn:DGCNN", "DGCNN"),
    "point-transformer": Method("gsda.models.transformer:PointTransformer", "Point Transformer"),
    "pointmlp": Method("gsda.models.pointmlp:PointMLP", "PointMLP"),
}

_SEARCH: Options = {"rounds": 10, "steps": 500, "lr": 0.01, "beta1": 10.0}
_SPECTRAL: Options = {**_SEARCH, "k": 10, "chamfer": 5.0, "hausdorff": 0.5}
_ADDED: Options = {**_SEARCH, "beta1": 5e3}
_GROUPS: Options = {**_SEARCH, "rounds": 5, "beta1": 5.0, "groups": 3, "count": None}

# fmt: off
ATTACKS = {
    "gsda++": _attack("spectral:gsda_plus", "GSDA++", **_SPECTRAL, keep=None, terms=5, beta2=1.0,
                      epsilon=3.0, band="all"),
    "gsda": _attack("spectral:gsda", "GSDA", **_SPECTRAL, epsilon=3.0),
    "gsda-min": _attack("minimal:gsda_min", "GSDA-min (ours)", steps=480, k=10, keep=None,
                        low_band=0.1, chamfer=0.3, hausdorff=100.0),
    "geoa3": _attack("geoa3:geoa3", "GeoA3", **_SEARCH, k=16, chamfer=1.0, hausdorff=0.1,
                     curvature=1.0),
    "3d-adv": _attack("adv3d:add_points", "3D-ADV", **_ADDED, beta1_max=4e4,
                      count=None, distance="chamfer"),
    "3d-adv-perturb": _attack("adv3d:perturb", "3D-ADV perturb", **_SEARCH, beta1_max=80.0),
    "3d-adv-cluster": _attack("adv3d:add_clusters", "3D-ADV clusters", **_GROUPS, beta1_max=30.0,
                              chamfer=0.1),
    "3d-adv-object": _attack("adv3d:add_objects", "3D-ADV objects", **_GROUPS, beta1_max=40.0,
                             chamfer=0.2),
    "si-adv": _attack("gradient:si_adv", "SI-Adv", steps=50, lr=0.007, epsilon=0.16, k=20),
    "knn": _attack("knn:knn", "kNN", steps=2500, lr=0.001, kappa=15.0, epsilon=0.1, k=5,
                   alpha=1.05, chamfer=5.0),
    "drop": _attack("drop:drop", "Drop", "Drop is untargeted.", count=None, steps=40, alpha=1.0),
    "fgsm": _attack("gradient:fgsm", "FGSM", epsilon=0.08, norm="l2"),
    "pgd": _attack("gradient:pgd", "PGD", steps=50, epsilon=0.08, norm="l2", momentum=0.0),
    "aof": _attack("aof:aof", "AOF", rounds=2, steps=200, lr=0.01, kappa=30.0, epsilon=0.18, k=30,
                   keep=None, gamma=0.25),
    "normal": _attack("normal:along_normals", "Normal direction", **_SEARCH, epsilon=0.1, k=20),
}
UNTARGETED = {"drop"}  # the workflow gives these no targets
# Where any wrong class will do, moves stay short, so long ones need less of a price.
_WITHOUT_TARGET = {"gsda-min": {"chamfer": 0.8, "hausdorff": 15.0}}

DEFENSES = {
    "srs": _defense("srs:srs", "SRS", {"drop": None}, random=True),
    "sor": _defense("sor:sor", "SOR", {"k": 2, "alpha": 1.1}),
    "lowpass": _defense("lowpass:filtered", "Low-pass", {"keep": None, "k": 10}),
    "normalise": Method("gsda.geometry.clouds:to_unit_ball", "Renormalise"),
    "dup-net": _defense(
        "dup_net:PUNet", "DUP-Net", {"k": 2, "alpha": 1.1}, random=True, trained="network",
        note="DUP-Net's upsampler predicts offsets and learns from halves of the training clouds "
             "under a Chamfer loss, not from dense patches."),
    "if-defense": _defense(
        "if_defense:ConvONet", "IF-Defense", {"k": 2, "alpha": 1.1, "steps": 201, "lr": 0.001},
        random=True, trained="network",
        note="IF-Defense's network learns nearness to the training clouds, not the inside of "
             "watertight meshes, and restoration climbs to that field's ridge."),
    "gvg": _defense(
        "gvg:GatherVectors", "GVG", {}, trained="victim",
        note="GVG is our reconstruction from an outline, and exists for PointNet++ alone."),
    "pointguard": _defense(
        "pointguard:PointGuard", "PointGuard", {"subset": 16, "votes": 10_000}, random=True,
        trained="victim"),
}
# fmt: on

TRAININGS = {
    "clean": Method("gsda.training.victims:as_given", "Plain"),
    "control": Method("gsda.training.victims:as_given", "Plain, other seed"),
    "lowpass": Method("gsda.training.victims:half_lowpass", "Low-pass"),
    "spectral-at": Method(
        "gsda.training.spectral_at:half_attacked",
        "Spectral-AT (ours)",
        {"steps": 4, "epsilon": 3.2, "k": 10, "targeted": True},
    ),
}


def find(kind: str, table: Mapping[str, Method], name: str) -> Method:
    if name not in table:
        raise unknown(kind, name, table)
    return table[name]


# Each table and figure, with the experiments whose records it shows.
TABLES = {
    "table7": ["table7"],
    "table7-confident": ["table7"],
    "table7-distortion": ["table7"],
    "table8": ["table8"],
    "comparison": ["comparison"],
    "transfer": ["transfer"],
    "defenses": ["defenses"],
    "budgets": ["defenses"],
    "learned": ["defenses"],
    "certified": ["defenses"],
    "transforms": ["transforms"],
    "ablation": ["ablation"],
    "claims": ["table7", "table8", "comparison", "transforms"],
}
FIGURES = {
    "bands": ["examples"],
    "examples": ["examples"],
    "energy": ["comparison"],
    "success": ["comparison"],
    "training": ["table8"],
}


def shown(outputs: Mapping[str, list[str]], experiments: Iterable[str]) -> list[str]:
    """The tables or figures that draw on any of these experiments."""
    have = set(experiments)
    return [name for name, needs in outputs.items() if have & set(needs)]


def find_attack(name: str, targeted: bool) -> Method:
    """The attack, with its defaults for that kind of goal."""
    method = find("attack", ATTACKS, name)
    changes = {} if targeted else _WITHOUT_TARGET.get(name, {})
    return replace(method, defaults=method.defaults | changes)

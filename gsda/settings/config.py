"""The workflow's settings: a preset overlaid with the user's keys, checked before any job starts.

config.yaml explains each key.
"""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from gsda.settings.errors import InputError, reading, unknown
from gsda.settings.registry import (
    ATTACKS,
    DEFENSES,
    TRAININGS,
    VICTIMS,
    Method,
    NonNegative,
    Options,
    Positive,
    find,
)

EXPERIMENTS = ("table7", "table8", "comparison", "transfer", "defenses", "transforms", "ablation")
Code = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]


def _short_form(key: str) -> BeforeValidator:
    return BeforeValidator(lambda entry: {key: entry} if isinstance(entry, str) else entry)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class OwnVictim(Strict):
    code: str
    weights: str | None = None
    channels_first: bool = False
    classes: list[str] | None = None
    up: str = "y"
    scale: str = "unit-ball"


class OwnAttack(Strict):
    code: Code
    options: Options = {}


class OwnDefense(OwnAttack):
    random: bool = False
    weights: str | None = None


class Download(Strict):
    mirrors: Annotated[list[str], Field(min_length=1)]
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    path: str


class Adaptive(Strict):
    attacks: list[str]
    shapes: PositiveInt
    draws: PositiveInt
    margin: NonNegative
    budget: Options


class Config(Strict):
    preset: str
    run: Annotated[str, Field(pattern=r"^\w[\w .+-]*$")] | None = None
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)]
    experiments: Annotated[list[str], Field(min_length=1)]
    download: Download
    data: str
    data_name: str | None = None
    variant: str | None = None
    up: Literal["y", "z"] | None = None
    points: Annotated[int, Field(ge=64, le=10_000)]
    train_shapes: Annotated[int, Field(ge=2)] | None
    test_shapes: Annotated[int, Field(ge=2)] | None
    width: Positive
    epochs: PositiveInt | None
    victims: list[str]
    main_victims: list[str]
    side_victims: list[str]
    trainings: list[Literal["lowpass", "spectral-at"]]
    attacks: list[str]
    main_attacks: list[str]
    attack_classes: list[str]
    shapes: PositiveInt
    targets: NonNegativeInt
    shards: PositiveInt
    budget: Options
    confidence: Positive
    defenses: list[str]
    defense_epochs: PositiveInt
    defense_shapes: PositiveInt | None
    adaptive: Adaptive
    distortion_budgets: list[Positive]
    rotations: list[float]
    scales: list[Positive]
    ablations: dict[str, list[Any]]
    attack_options: dict[str, Options] = {}
    defense_options: dict[str, Options] = {}
    training_options: dict[str, Options] = {}
    own_victims: dict[str, Annotated[OwnVictim, _short_form("code")]] = {}
    own_attacks: dict[str, Annotated[OwnAttack, _short_form("code")]] = {}
    own_defenses: dict[str, Annotated[OwnDefense, _short_form("code")]] = {}
    threads: PositiveInt
    cpu_batch: PositiveInt | None


def _overlaid(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            merged[key] = _overlaid(merged[key], value)
        else:
            merged[key] = None if value in ("null", "None") else value  # --config passes text
    return merged


def resolve(given: Mapping[str, Any]) -> Config:
    """The settings in force: `defaults`, under the chosen preset, under every other key."""
    top = dict(given)
    defaults, presets = top.pop("defaults"), top.pop("presets")
    if str(top["preset"]) not in presets:
        raise unknown("preset", top["preset"], presets)
    try:
        config = Config(**_overlaid(_overlaid(defaults, presets[top["preset"]]), top))
    except ValidationError as failure:
        error = failure.errors()[0]
        key = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden":
            sections = Config, Adaptive, Download, OwnVictim, OwnDefense
            raise unknown("key", key, [k for s in sections for k in s.model_fields]) from None
        raise InputError(f"{key}: {error['msg']}") from None
    _check_names(config)
    _check_options(config)
    _check_files(config)
    return config


def _check_names(config: Config) -> None:
    kinds: list[tuple[str, Mapping[str, Any], Mapping[str, Any], list[list[str]]]] = [
        ("victims", VICTIMS, config.own_victims, [config.main_victims, config.side_victims]),
        ("attacks", ATTACKS, config.own_attacks, [config.main_attacks, config.adaptive.attacks]),
        ("defenses", DEFENSES, config.own_defenses, []),
        ("experiments", dict.fromkeys(EXPERIMENTS), {}, []),
    ]
    for key, builtin, own, subsets in kinds:
        for name in own:
            if name in builtin or name in ("", "none", "all"):
                raise InputError(f"own_{key}: the name {name!r} is taken")
        for name in sum(subsets, getattr(config, key)):
            if name not in builtin and name not in own:
                raise unknown(f"name in {key}", name, [*builtin, *own])
        if key != "defenses" and not getattr(config, key) and not own:
            raise InputError(f"{key}: at least one is needed")
    for key, value in config:
        if isinstance(value, list) and value and (most := Counter(value).most_common(1)[0])[1] > 1:
            raise InputError(f"{key}: {most[0]!r} is listed twice")


def _check_options(config: Config) -> None:
    def check(where: str, method: Method, given: Options) -> None:
        with reading(where):
            options = method.options(given)
            for key in {"k", "keep", "subset", "drop"} & set(given):
                if (options[key] or 0) > config.points:
                    raise InputError(f"{key}={options[key]} exceeds points={config.points}")

    tables = {"attack": ATTACKS, "defense": DEFENSES, "training": TRAININGS}
    for kind, table in tables.items():
        for name, given in getattr(config, f"{kind}_options").items():
            check(f"{kind}_options.{name}", find(f"name in {kind}_options", table, name), given)
    budget = Method("", "a budget", {"rounds": 1, "steps": 1})
    check("budget", budget, config.budget)
    check("adaptive.budget", budget, config.adaptive.budget)
    for key, values in config.ablations.items():
        for value in values:
            check("ablations", ATTACKS["gsda++"], {key: value})


def _check_files(config: Config) -> None:
    if config.run in ("published", "templates"):
        raise InputError(f"run: the name {config.run!r} is taken")
    files = {f"own_victims.{name}.weights": own.weights for name, own in config.own_victims.items()}
    files |= {
        f"own_defenses.{name}.weights": own.weights for name, own in config.own_defenses.items()
    }
    files["data"] = None if config.data in ("procedural", "modelnet40") else config.data
    for key, path in files.items():
        if path is not None and not (path and Path(path).expanduser().exists()):
            raise InputError(f"{key}: {path!r} does not exist")
    for name, own in config.own_victims.items():
        if ":" not in own.code and not (own.code in VICTIMS and own.weights):
            raise InputError(
                f"own_victims.{name}.code: give module:callable, or a victim and weights"
            )

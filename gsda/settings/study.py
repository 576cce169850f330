"""A study: who takes part in it, where its files lie, and the jobs that make its models."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gsda.settings.config import Config
from gsda.settings.fingerprint import code_digest, digest, files_digest
from gsda.settings.jobs import (
    Configured,
    DataJob,
    Job,
    LowpassJob,
    Model,
    Pipeline,
    RestorerJob,
    SelectJob,
    TrainJob,
)
from gsda.settings.registry import DEFENSES, TRAININGS, VICTIMS, Method, Options, find_attack


def slug(name: str) -> str:
    """`name` itself if it is safe in a path and a rule, or else a unique stand-in that is."""
    if re.fullmatch(r"[a-z0-9][a-z0-9+_-]{0,40}", name):
        return name
    return (
        f"{re.sub('[^a-z0-9]+', '-', name.lower()).strip('-')[:30] or 'x'}-{digest(name, length=6)}"
    )


def with_code[J: Job](job: J, stage: str, modules: Iterable[str] = ()) -> J:
    return job.model_copy(update={"code": code_digest([f"gsda.stages.{stage}", *modules])})


def modules_of(pipeline: Pipeline) -> list[str]:
    """The modules that the registry and the config name for `pipeline`."""
    model = pipeline.model
    code = model.own.code if model.own else model.victim
    parts = [part.method.module for part in (model.guard, pipeline.defense) if part]
    return [VICTIMS[code].module if code in VICTIMS else code.partition(":")[0], *parts]


def _joined(*lists: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def _subset(wanted: list[str], chosen: list[str], own: Iterable[str]) -> list[str]:
    """The `wanted` among the `chosen`, and the user's own; failing both, the first chosen."""
    return _joined([name for name in wanted if name in chosen], own) or chosen[:1]


class Study:
    def __init__(self, config: Config) -> None:
        self.config = c = config
        self.victims = _joined(c.victims, c.own_victims)
        self.main_victims = _subset(c.main_victims, c.victims, c.own_victims)
        self.side_victims = _subset(c.side_victims, c.victims, c.own_victims)
        self.attacks = _joined(c.attacks, c.own_attacks)
        self.main_attacks = _subset(c.main_attacks, c.attacks, c.own_attacks)
        self.adaptive_attacks = _joined(
            [a for a in c.adaptive.attacks if a in c.attacks], c.own_attacks
        )
        self.defenses = _joined(c.defenses, c.own_defenses)
        self.names = {slug(name): name for name in self.victims + self.attacks}

        self.local = None if c.data in ("procedural", "modelnet40") else Path(c.data).expanduser()
        if self.local:
            where = digest(str(self.local.resolve()), c.variant or "", length=6)
            origin = f"-{slug(self.local.resolve().name.partition('.')[0].lower())}-{where}"
        else:
            origin = "" if (c.data == "procedural") == (c.preset == "quick") else f"-{c.data}"
        self.name = c.run or slug(c.preset) + origin
        self.results, self.report = f"results/{self.name}", f"report/{self.name}"
        self.data, self.lowpass = f"{self.results}/data.h5", f"{self.results}/lowpass.h5"
        self.receipt = f"{self.results}/downloaded"

    def scope(self) -> Options:
        """What the tables list, whether or not it was run."""
        names = ("victims", "main_victims", "attacks", "main_attacks")
        return {name: getattr(self, name) for name in names} | {
            "trainings": {victim: self.trainings(victim) for victim in self.main_victims},
            "distortion_budgets": self.config.distortion_budgets,
        }

    def check_code(self) -> None:
        """Refuse a user's module that is missing or does not parse."""
        c = self.config
        entries: list[Any] = [
            *c.own_victims.values(),
            *c.own_attacks.values(),
            *c.own_defenses.values(),
        ]
        code_digest(own.code.partition(":")[0] for own in entries if ":" in own.code)

    def folder(self, seed: int, victim: str) -> str:
        return f"{self.results}/seed{seed}/{slug(victim)}"

    def trainings(self, victim: str) -> list[str]:
        """The defensive trainings of `victim` in Tables VII and VIII."""
        if victim not in self.main_victims:
            return []
        return [t for t in self.config.trainings if t == "lowpass" or victim in self.side_victims]

    def row(self, victim: str) -> list[str]:
        """Every training of `victim` that must classify an attacked shape correctly."""
        return ["clean", *["control"] * (victim in self.main_victims), *self.trainings(victim)]

    def attack(self, name: str, budget: Options | None = None, **changes: object) -> Configured:
        """The attack within the config's budget, or a further `budget`, and with `changes`."""
        if own := self.config.own_attacks.get(name):
            method = Method("gsda.attacks.foreign:foreign", name, {"margin": 0.0})
            options = {"code": own.code, "options": own.options, "margin": changes.get("margin", 0)}
            return Configured(name=name, method=method, options=options)
        method = find_attack(name, self.config.targets > 0)
        options = method.options(_within(method.defaults, self.config.budget))
        options = method.options(options | self.config.attack_options.get(name, {}))
        options = method.options(options | _within(options, budget or {}) | changes)
        return Configured(name=name, method=replace(method, note=""), options=options)

    def defense(self, name: str) -> Configured:
        if own := self.config.own_defenses.get(name):
            options = own.options | ({"weights": own.weights} if own.weights else {})
            method = Method(own.code, name, random=own.random)
            return Configured(name=name, method=method, options=options)
        options = DEFENSES[name].options(self.config.defense_options.get(name, {}))
        return Configured(name=name, method=replace(DEFENSES[name], note=""), options=options)

    def model(self, seed: int, victim: str, training: str = "clean") -> Model:
        return Model(
            victim=victim,
            training=training,
            weights=f"{self.folder(seed, victim)}/{training}.safetensors",
            width=self.config.width,
            points=self.config.points,
            own=self.config.own_victims.get(victim),
            guard=None if training in TRAININGS else self.defense(training),
        )

    def pipeline(
        self, seed: int, victim: str, training: str = "clean", defense: str = ""
    ) -> Pipeline:
        if not defense:
            return Pipeline(model=self.model(seed, victim, training))
        chosen, own = self.defense(defense), self.config.own_defenses.get(defense)
        if chosen.method.trained == "victim":
            return Pipeline(model=self.model(seed, victim, defense))
        weights = f"{self.results}/seed{seed}/{defense}.safetensors"
        return Pipeline(
            model=self.model(seed, victim),
            defense=chosen,
            defense_weights=weights if chosen.method.trained else None,
            fingerprint=files_digest(own.weights if own else None),
        )

    def data_job(self) -> DataJob:
        c, downloaded = self.config, self.config.data == "modelnet40"
        job = DataJob(
            source=c.download.path if downloaded else str(self.local or c.data),
            receipt=self.receipt if downloaded else None,
            fingerprint=files_digest(c.data if self.local else None),
            **c.model_dump(
                include={"points", "train_shapes", "test_shapes", "data_name", "variant", "up"}
            ),
        )
        return with_code(job, "data")

    def lowpass_job(self) -> LowpassJob:
        return with_code(LowpassJob(data=self.data), "lowpass")

    def train_job(self, seed: int, victim: str, training: str) -> TrainJob:
        model, name = (
            self.model(seed, victim, training),
            training if training in TRAININGS else "clean",
        )
        if model.guard:  # the number of votes has no bearing on the weights
            options = model.guard.options | {k: 1 for k in model.guard.options if k == "votes"}
            model = model.model_copy(
                update={"guard": model.guard.model_copy(update={"options": options})}
            )
        method = TRAININGS[name]
        options = method.options(self.config.training_options.get(name, {}))
        job = TrainJob(
            data=self.data,
            lowpass=self.lowpass if training == "lowpass" else None,
            model=model,
            training=Configured(name=name, method=method, options=options),
            epochs=self.config.epochs,
            # Weights that start alike stay alike enough for examples to transfer. So the defended
            # victims start as the control does, and not as the one on which attacks are made.
            seed=2 * seed + (training == "clean"),
            fingerprint=files_digest(model.own.weights if model.own else None),
        )
        return with_code(job, "train", [method.module, *modules_of(Pipeline(model=model))])

    def restorer_job(self, seed: int, defense: str) -> RestorerJob:
        c, chosen = self.config, self.defense(defense)
        job = RestorerJob(
            data=self.data,
            defense=chosen,
            width=c.width,
            points=c.points,
            epochs=c.defense_epochs,
            seed=seed,
        )
        return with_code(job, "restorer", [chosen.method.module])

    def select_job(self, seed: int, victim: str) -> SelectJob:
        c = self.config
        models = [self.model(seed, victim, training) for training in self.row(victim)]
        job = SelectJob(
            data=self.data,
            models=models,
            classes=c.attack_classes,
            shapes=c.shapes,
            targets=c.targets,
            seed=seed,
        )
        return with_code(job, "select")


def _within(options: Options, budget: Options) -> Options:
    """The changes that hold an attack to `budget`. One without rounds may spend them as steps."""
    if "steps" not in options or not budget:
        return {}
    rounds, steps = (int(budget.get(key, 10**6)) for key in ("rounds", "steps"))
    if "rounds" in options:
        return {"rounds": min(options["rounds"], rounds), "steps": min(options["steps"], steps)}
    return {"steps": min(options["steps"], rounds * steps)}

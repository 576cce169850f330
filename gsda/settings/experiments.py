"""The experiments: which adversarial sets each needs, and the cells in which they are judged.

One attack job makes a *suite*, the sets of one attack on one victim that belong together, so that
a job's start-up is shared while no table pays for another's attacks.
"""

from collections.abc import Iterator
from typing import Any

from gsda.settings.config import EXPERIMENTS
from gsda.settings.jobs import (
    AttackJob,
    AttackSet,
    Cell,
    EvaluateJob,
    ExamplesJob,
    Pipeline,
    Transform,
)
from gsda.settings.registry import UNTARGETED
from gsda.settings.study import Study, modules_of, slug, with_code


class Plan:
    """The part of a study that belongs to one seed and one victim."""

    def __init__(self, study: Study, seed: int, victim: str) -> None:
        self.study, self.config, self.seed, self.victim = study, study.config, seed, victim
        self.plain = study.pipeline(seed, victim)
        self.defenses = [
            name
            for name in study.defenses
            if (victim == "pointnet++" if name == "gvg" else victim in study.side_victims)
        ]
        self.transforms = {f"rotation {d:g}": Transform(degrees=d) for d in self.config.rotations}
        self.transforms |= {f"scale {s:g}": Transform(scale=s) for s in self.config.scales}

    def on(self, training: str = "clean", defense: str = "") -> Pipeline:
        return self.study.pipeline(self.seed, self.victim, training, defense)

    def files(self, attack: str, suite: str) -> list[str]:
        stem = f"{self.study.folder(self.seed, self.victim)}/{slug(attack)}/{suite}"
        return [f"{stem}-{shard}.h5" for shard in range(self.config.shards)]

    def ablated(self) -> dict[str, dict[str, Any]]:
        return {f"{k}={v}": {k: v} for k, values in self.config.ablations.items() for v in values}

    def sets(self, attack: str, suite: str) -> Iterator[AttackSet]:
        def made(
            name: str, made_on: Pipeline = self.plain, options: Any = None, **more: Any
        ) -> AttackSet:
            chosen = self.study.attack(attack, **options or {})
            return AttackSet(name=name, made_on=made_on, attack=chosen, **more)

        adaptive = self.config.adaptive
        match suite:
            case "standard":
                yield made("standard")
            case "table7":
                yield made("confident", options={"margin": self.config.confidence})
                yield from (made(t, self.on(t)) for t in self.study.trainings(self.victim))
            case "adaptive":
                for name in self.defenses:
                    # An example on the boundary for some draws fails on half of the others.
                    margin = (
                        {"margin": adaptive.margin}
                        if self.study.defense(name).method.random
                        else {}
                    )
                    options = {"budget": adaptive.budget, **margin}
                    yield made(
                        name,
                        self.on(defense=name),
                        options,
                        shapes=adaptive.shapes,
                        draws=adaptive.draws,
                    )
            case "transforms":
                yield from (made(name, before=change) for name, change in self.transforms.items())
            case "ablation":
                yield from (made(name, options=change) for name, change in self.ablated().items())

    def cell(
        self,
        attack: str,
        threat: str,
        tested_on: Pipeline,
        suite: str = "standard",
        name: str = "standard",
        **more: Any,
    ) -> Cell:
        return Cell(
            attack=attack,
            threat=threat,
            tested_on=tested_on,
            source=self.victim,
            files=tuple(self.files(attack, suite)),
            set_name=name,
            **more,
        )

    def white_box(self, attack: str, *which: str, **more: Any) -> Cell:
        return self.cell(attack, "white-box", self.plain, *which, measured=True, **more)

    def table7_cells(self) -> Iterator[Cell]:
        trainings = self.study.trainings(self.victim)
        for attack in self.study.main_attacks:
            for suite, name in ("standard", "standard"), ("table7", "confident"):
                yield self.white_box(attack, suite, name, variant=name)
                yield self.cell(attack, "control", self.on("control"), suite, name, variant=name)
                for t in trainings:
                    yield self.cell(attack, "transferred", self.on(t), suite, name, variant=name)
            for t in trainings:
                yield self.cell(attack, "white-box", self.on(t), "table7", t, measured=True)

    def table8_cells(self) -> Iterator[Cell]:
        return (Cell(tested_on=self.on(t), threat="clean") for t in self.study.row(self.victim))

    def comparison_cells(self) -> Iterator[Cell]:
        yield Cell(tested_on=self.plain, threat="clean")
        yield from map(self.white_box, self.study.attacks)

    def transfer_cells(self) -> Iterator[Cell]:
        for other in self.study.victims:
            threat = "white-box" if other == self.victim else "transferred"
            for attack in self.study.attacks:
                yield self.cell(attack, threat, self.study.pipeline(self.seed, other))

    def defenses_cells(self) -> Iterator[Cell]:
        for name in ["", *self.defenses]:
            guarded = self.on(defense=name)
            yield Cell(tested_on=guarded, threat="clean", shapes=self.config.defense_shapes)
            for attack in self.study.attacks:
                yield self.cell(
                    attack, "oblivious" if name else "white-box", guarded, measured=True
                )
            for attack in self.study.adaptive_attacks if name else []:
                yield self.cell(attack, "adaptive", guarded, "adaptive", name, measured=True)

    def transforms_cells(self) -> Iterator[Cell]:
        for attack in self.study.main_attacks:
            yield self.white_box(attack)
            for name, change in self.transforms.items():
                yield self.white_box(attack, "transforms", name, variant=f"before: {name}")
                yield self.cell(
                    attack, "oblivious", self.plain, after=change, variant=f"after: {name}"
                )

    def ablation_cells(self) -> Iterator[Cell]:
        yield self.white_box("gsda++")
        yield from (
            self.white_box("gsda++", "ablation", name, variant=name) for name in self.ablated()
        )

    def attack_job(self, attack: str, suite: str, shard: int) -> AttackJob:
        sets = list(self.sets(attack, suite))
        job = AttackJob(
            selection=f"{self.study.folder(self.seed, self.victim)}/selection.h5",
            sets=sets,
            targeted=self.config.targets > 0 and attack not in UNTARGETED,
            shard=shard,
            shards=self.config.shards,
            seed=self.seed,
            cpu_batch=self.config.cpu_batch,
        )
        own = self.config.own_attacks.get(attack)
        modules = [sets[0].attack.method.module, *([own.code.partition(":")[0]] if own else [])]
        return with_code(job, "attack", modules + [m for s in sets for m in modules_of(s.made_on)])

    def evaluate_job(self, experiment: str) -> EvaluateJob:
        cells = list(getattr(self, f"{experiment}_cells")())
        job = EvaluateJob(
            experiment=experiment,
            preset=self.config.preset,
            data=self.study.data,
            cells=cells,
            seed=self.seed,
        )
        return with_code(job, "evaluate", {m for cell in cells for m in modules_of(cell.tested_on)})

    def examples_job(self) -> ExamplesJob:
        sets = {attack: self.files(attack, "standard")[0] for attack in self.study.main_attacks}
        return with_code(ExamplesJob(sets=sets), "examples")


def victims_in(study: Study, experiment: str) -> list[str]:
    """The victims of an experiment; none if the config leaves it nothing to do."""
    c = study.config
    # GVG exists for one architecture, which it brings into the experiment.
    guided = [v for v in study.victims if v == "pointnet++" and "gvg" in study.defenses]
    victims = {
        "table7": study.main_victims,
        "table8": study.main_victims,
        "comparison": study.victims,
        "transfer": study.victims * (len(study.victims) > 1),
        "defenses": list(dict.fromkeys(study.side_victims + guided)) * bool(study.defenses),
        "transforms": study.side_victims * bool(c.rotations or c.scales),
        "ablation": study.side_victims * ("gsda++" in study.attacks and any(c.ablations.values())),
    }
    return victims[experiment]


def experiments_of(study: Study) -> list[str]:
    return [e for e in EXPERIMENTS if e in study.config.experiments and victims_in(study, e)]


def records_of(study: Study, experiments: list[str]) -> list[str]:
    return [
        f"{study.results}/records/{experiment}.{slug(victim)}.seed{seed}.json"
        for experiment in experiments
        for victim in victims_in(study, experiment)
        for seed in study.config.seeds
    ]

"""The trained model that a job describes, behind its defense."""

from torch import nn

from gsda.defenses.runner import Defended, Defense
from gsda.settings.jobs import Pipeline
from gsda.stages.models import trained


def assembled(pipeline: Pipeline, classes: list[str], seed: int, draws: int = 1) -> nn.Module:
    model, chosen = trained(pipeline.model, classes), pipeline.defense
    if chosen is None:
        return model
    defense = Defense.of(chosen.method, chosen.options, pipeline.defense_weights)
    return Defended(model, defense, seed, draws)

"""The model that a job describes, untrained or trained."""

from torch import nn

from gsda.models.layers import Victim
from gsda.models.store import build_foreign, build_model, load_model
from gsda.runtime.batches import default_device
from gsda.settings.jobs import Model


def untrained(model: Model, classes: int) -> nn.Module:
    own, guard = model.own, model.guard
    if guard and issubclass(guard.method.load(), Victim):  # type: ignore[arg-type]
        return guard.method.load()(classes, model.width, model.points)
    if own and ":" in own.code:
        base: nn.Module = build_foreign(own.code, classes, own.channels_first)
    elif own:  # one of our architectures, laid out as the user's weights are
        assert own.weights
        base = build_model(**load_model(own.weights, own.classes).architecture)  # type: ignore[arg-type]
    else:
        points = guard.options["subset"] if guard else model.points
        base = build_model(model.victim, classes, width=model.width, points=points)
    return guard.method.load()(base, **guard.options) if guard else base


def trained(model: Model, classes: list[str]) -> nn.Module:
    loaded = load_model(model.weights, classes, build=lambda count: untrained(model, count))
    return loaded.to(default_device())

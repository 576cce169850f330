"""A user's attack: `function(model, points, labels, targets, **options)` returns clouds."""

from inspect import signature

import torch
from torch import Tensor

from gsda.attacks.engine import Problem
from gsda.settings.registry import Method, Options


def foreign(problem: Problem, *, code: str, options: Options) -> Tensor:
    """`targets` is None when untargeted. A function that takes a `margin` is given the goal's."""
    function, goal = Method(code, code).load(), problem.goal
    if "margin" in signature(function).parameters and goal.margin:
        options = options | {"margin": goal.margin}
    torch.manual_seed(int(2**23 * problem.draws.uniform(1)[0]))  # so that a resumed run repeats
    found = function(problem.model, problem.points.clone(), goal.labels, goal.targets, **options)
    problem.tick(1.0)
    return found

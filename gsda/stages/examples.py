"""The clouds that the report pictures: the first attack on each of the first shapes."""

from gsda.data.adversarial import NO_TARGET, read_set
from gsda.evaluation.examples import bands, pictured
from gsda.runtime.files import write_json
from gsda.settings.jobs import ExamplesJob

_SHAPES = 10


def collect(job: ExamplesJob, output: str) -> None:
    sets = {attack: read_set([path]) for attack, path in job.sets.items()}
    first = next(iter(sets.values()))
    assert first.clean is not None
    shapes = []
    for name in list(dict.fromkeys(first.ids))[:_SHAPES]:
        row = first.ids.index(name)
        attacked = {attack: one.adversarial[one.ids.index(name)] for attack, one in sets.items()}
        target = (
            "any other" if first.targets[row] == NO_TARGET else first.classes[first.targets[row]]
        )
        title = f"{first.classes[first.labels[row]]} to {target}"
        shapes.append({"title": title, "clouds": pictured(first.clean[row], attacked)})
    write_json(output, "records", {"bands": bands(first.clean[0]), "shapes": shapes})

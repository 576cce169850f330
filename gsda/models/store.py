"""Building victims, and keeping weights together with what they were trained on."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from gsda.data.convention import CONVENTION, check_classes, check_convention
from gsda.models.checkpoints import State, read_checkpoint, recognise
from gsda.runtime.files import PathLike, atomic, stamp, weights_header
from gsda.settings.errors import InputError, reading
from gsda.settings.registry import VICTIMS, Method, find

Header = dict[str, Any]


class Foreign(nn.Module):
    """A user's model as a function from clouds (B, N, 3) to logits."""

    def __init__(self, model: nn.Module, channels_first: bool) -> None:
        super().__init__()
        self.model, self.channels_first = model, channels_first

    def forward(self, points: Tensor) -> Tensor:
        output = self.model(points.mT.contiguous() if self.channels_first else points)
        return output[0] if isinstance(output, tuple) else output  # logits come first by custom


def build_model(name: str, classes: int = 40, **options: Any) -> nn.Module:
    """An untrained victim. `width` narrows it, and `points` lays it out for another cloud size."""
    if classes < 2:
        raise InputError(f"classes={classes}: a classifier needs at least two")
    model = find("victim", VICTIMS, name).load()(classes, **options)
    model.architecture = {"name": name, "classes": classes, **options}
    return model


def build_foreign(code: str, classes: int, channels_first: bool = False) -> Foreign:
    """The model that `module:callable` returns when given the number of classes."""
    model = Method(code, code).load()(classes)
    if not isinstance(model, nn.Module):
        raise InputError(f"{code} must return a torch.nn.Module, not {type(model).__name__}")
    return Foreign(model, channels_first)


def write_tensors(path: PathLike, tensors: Mapping[str, Tensor], header: Header) -> None:
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
    metadata = {"gsda": json.dumps({**stamp("weights"), **header})}
    with atomic(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata))


def read_tensors(path: PathLike) -> tuple[State, Header]:
    """The tensors of our own file with its header, or of a third party's with none."""
    with reading(path):
        if Path(path).suffix.lower() != ".safetensors":
            return read_checkpoint(path), {}
        header = weights_header(path)
        return safetensors.torch.load_file(path), header


def save_model(model: nn.Module, path: PathLike, classes: Sequence[str], **notes: Any) -> None:
    """Write `model` as safetensors, with its architecture, class names and `notes`."""
    if Path(path).suffix.lower() != ".safetensors":
        raise InputError(f"{path}: the name must end in .safetensors")
    inner = model.model if isinstance(model, Foreign) else model
    header = {"architecture": getattr(model, "architecture", None), "classes": list(classes)}
    write_tensors(path, inner.state_dict(), {**header, **CONVENTION, **notes})


def load_model(
    path: PathLike,
    classes: Sequence[str] | None = None,
    *,
    build: Callable[[int], nn.Module] | None = None,
) -> nn.Module:
    """A trained victim in evaluation mode, with its class names as `.classes`.

    A third party's file needs `classes`; for ours they are checked if given. A file never chooses
    code to run, so an architecture that gsda lacks needs `build`, from a number of classes.
    """
    state, header = read_tensors(path)
    with reading(path):
        if header:
            check_convention(header)
            check_classes(header["classes"], header["classes"] if classes is None else classes)
            classes = header["classes"]
        elif classes is None or isinstance(classes, str):
            raise InputError("does not name its classes; give them, in the order of its logits")
        model: Any
        if build:
            model = build(len(classes))
        elif header:
            if not header["architecture"]:
                raise InputError("holds a user's architecture; say which code builds it")
            model = build_model(**header["architecture"])
        else:
            name, options, state = recognise(state)
            model = build_model(name, len(classes), **options)
        _fill(model.model if isinstance(model, Foreign) else model, state)
    model.classes = list(classes)
    return model.eval()


def _fill(model: nn.Module, state: State) -> None:
    for key, ours in model.state_dict().items():
        if key in state and state[key].shape != ours.shape:
            shapes = f"{tuple(state[key].shape)} where {tuple(ours.shape)} is expected"
            raise InputError(f"{key} has shape {shapes}; check the classes and input channels")
    model.load_state_dict(state)

"""The popular public checkpoints of the five architectures, renamed to our layers."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gsda.runtime.files import PathLike
from gsda.settings.errors import InputError

State = dict[str, Tensor]
Renaming = list[tuple[str, str | Callable[[re.Match[str]], str]]]

# Training scripts store their best accuracy, a NumPy scalar, beside the weights.
_SCALAR: Any = np.float64(0).__reduce__()[0]
_HARMLESS = [
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("f2", "f4", "f8", "i4", "i8", "bool")),
]
_PARTS = {
    **dict.fromkeys(["conv", "fc", "linear", "mlp_convs", "0"], "linear"),
    **dict.fromkeys(["bn", "mlp_bns", "1"], "norm"),
}
_T_NET = ["local.0", "local.1", "local.2", "whole.0", "whole.1"]
_ATTENTION = {
    "fc1": "lift", "fc2": "lower", "w_qs": "query", "w_ks": "key", "w_vs": "value",
    "fc_delta.0": "position.0.linear", "fc_delta.2": "position.1",
    "fc_gamma.0": "weights.0.linear", "fc_gamma.2": "weights.1",
}  # fmt: skip

# Each rule rewrites the start of a key, in order.
_POINTNET: Renaming = [
    (r"(feat\.f?stn)\.fc([12])\.1", lambda m: f"{m[1]}.bn{int(m[2]) + 3}"),  # IF-Defense's pairs
    (r"(.*?)(?:conv|fc)(\d)\.1", r"\1bn\2"),
    (r"(.*?(?:conv|fc)\d)\.0", r"\1"),
    (r"(feat\.f?stn)\.fc3", r"\1.matrix"),
    (r"(feat\.f?stn)\.fc([12])", lambda m: f"{m[1]}.conv{int(m[2]) + 3}"),
    (
        r"(feat\.f?stn)\.(conv|bn)([1-5])",
        lambda m: f"{m[1]}.{_T_NET[int(m[3]) - 1]}.{_PARTS[m[2]]}",
    ),
    (r"feat\.stn", "input_transform"),
    (r"feat\.fstn", "feature_transform"),
    (
        r"feat\.(conv|bn)([123])",
        lambda m: f"{('embed', 'hidden', 'last')[int(m[2]) - 1]}.{_PARTS[m[1]]}",
    ),
    (r"(fc|bn)1", lambda m: f"head.0.{_PARTS[m[1]]}"),
    ("fc2", "head.1"),
    ("bn2", "head.3"),
    ("fc3", "head.5"),
]
_HEAD: Renaming = [
    ("(?:fc|linear)3", "head.4"),
    (r"(fc|linear|bn)([12])", lambda m: f"head.{2 * int(m[2]) - 2}.{_PARTS[m[1]]}"),
]
_POINTNET2: Renaming = [
    (r"(sa\d)\.(mlp_convs|mlp_bns)\.(\d)", lambda m: f"{m[1]}.{m[3]}.{_PARTS[m[2]]}"),
    ("sa1", "fine.layers"),
    ("sa2", "coarse.layers"),
    ("sa3", "whole"),
    *_HEAD,
]
_DGCNN: Renaming = [
    (r"bn([1-5])", r"conv\1.1"),
    (r"conv5\.([01])", lambda m: f"last.{_PARTS[m[1]]}"),
    (r"conv(\d)\.([01])", lambda m: f"edges.{int(m[1]) - 1}.{_PARTS[m[2]]}"),
    (r"bn([67])", lambda m: f"bn{int(m[1]) - 5}"),
    *_HEAD,
]
_TRANSFORMER: Renaming = [
    (r"backbone\.fc1\.0", "stem.0.linear"),
    (r"backbone\.fc1\.2", "stem.1"),
    (r"backbone\.transformer1", "blocks.0"),
    (r"backbone\.transformers\.(\d)", lambda m: f"blocks.{int(m[1]) + 1}"),
    (rf"(blocks\.\d)\.({'|'.join(_ATTENTION)})", lambda m: f"{m[1]}.{_ATTENTION[m[2]]}"),
    (
        r"backbone\.transition_downs\.(\d)\.sa\.(mlp_convs|mlp_bns)\.(\d)",
        lambda m: f"downs.{m[1]}.layers.{m[3]}.{_PARTS[m[2]]}",
    ),
    (r"fc2\.([02])", r"head.\1.linear"),
    (r"fc2\.4", "head.4"),
]
_POINTMLP: Renaming = [
    (r"(.*net\d?)\.([01])", lambda m: f"{m[1]}.{_PARTS[m[2]]}"),
    (r"embedding\.net", "embed"),
    (r"local_grouper_list\.(\d)\.affine_alpha", r"stages.\1.scale"),
    (r"local_grouper_list\.(\d)\.affine_beta", r"stages.\1.offset"),
    (r"pre_blocks_list\.(\d)\.transfer\.net", r"stages.\1.transfer"),
    (r"pre_blocks_list\.(\d)\.operation", r"stages.\1.before"),
    (r"pos_blocks_list\.(\d)\.operation", r"stages.\1.after"),
    (r"(.*)\.net1", r"\1.first"),
    (r"(.*)\.net2", r"\1.second"),
    (r"classifier\.8", "head.4"),
    (r"classifier\.([0145])", lambda m: f"head.{int(m[1]) // 2}.{_PARTS[str(int(m[1]) % 2)]}"),
]
_KNOWN = {  # by a key that only that architecture has
    "feat.stn.fc3.weight": ("pointnet", _POINTNET),
    "sa1.mlp_convs.0.weight": ("pointnet++", _POINTNET2),
    "conv5.0.weight": ("dgcnn", _DGCNN),
    "backbone.fc1.0.weight": ("point-transformer", _TRANSFORMER),
    "embedding.net.0.weight": ("pointmlp", _POINTMLP),
}


def read_checkpoint(path: PathLike) -> State:
    """The tensors of a file from `torch.save`, without running any code that it holds."""
    from pickle import UnpicklingError

    try:
        with torch.serialization.safe_globals(_HARMLESS):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except UnpicklingError:
        raise InputError("is damaged, or holds pickled objects besides weights") from None
    for key in ("model_state_dict", "state_dict", "net"):
        saved = saved.get(key, saved)
    return {key.removeprefix("module."): value for key, value in saved.items()}


def recognise(state: State) -> tuple[str, dict[str, Any], State]:
    """The architecture's name and options, and the state under our names."""
    for telltale, (name, renaming) in _KNOWN.items():
        if telltale in state:
            options: dict[str, Any] = {}
            if name == "pointnet":
                options["feature_transform"] = "feat.fstn.fc3.weight" in state
            if name == "pointmlp":
                options["elite"] = len(state[telltale]) == 32
            return name, options, {_renamed(k, renaming): v.squeeze() for k, v in state.items()}
    raise InputError("is not a checkpoint of an architecture that gsda knows")


def _renamed(key: str, renaming: Renaming) -> str:
    for pattern, replacement in renaming:
        key = re.sub(rf"^{pattern}(?=\.|$)", replacement, key)
    return key

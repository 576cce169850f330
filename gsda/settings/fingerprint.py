"""Digests of the code and files that a job depends on, found without importing anything."""

import ast
import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from gsda.settings.errors import InputError

_ROOT = Path(__file__).parents[2]


def digest(*parts: str | bytes, length: int = 16) -> str:
    joined = b"\0".join(part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(joined).hexdigest()[:length]


def files_digest(path: str | None) -> str:
    """Of the names, sizes and modification times at `path`, a file or a folder."""
    if path is None:
        return ""
    root = Path(path).expanduser()
    files = [root] if root.is_file() else sorted(p for p in root.rglob("[!.]*") if p.is_file())
    return digest(
        *(f"{p.relative_to(root)} {(s := p.stat()).st_size} {s.st_mtime_ns}" for p in files)
    )


def code_digest(modules: Iterable[str]) -> str:
    """Of these modules and whatever they import from their own project.

    gsda's settings are left out: they reach a job as values, so one attack's new default does not
    rerun the others.
    """
    seen: dict[str, Path] = {}
    pending = [(module, _root_of(module)) for module in modules]
    while pending:
        module, root = pending.pop()
        path = _source(module, root)
        if path and module not in seen and not module.startswith("gsda.settings"):
            seen[module] = path
            pending += [(name, root) for name in _imports(module, path) if name != "gsda"]
    return digest(
        *(part for module in sorted(seen) for part in (module, seen[module].read_bytes()))
    )


@cache
def _root_of(module: str) -> Path:
    package = module.partition(".")[0]
    if package == "gsda":
        return _ROOT
    spec = PathFinder.find_spec(package, [str(Path.cwd()), *sys.path])
    if spec is None:
        from importlib.util import find_spec

        spec = find_spec(package)  # an editable install
    if spec is None:
        raise InputError(f"cannot find the module {module!r} in this folder or this environment")
    return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent


def _source(module: str, root: Path) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next((p for p in (path.with_suffix(".py"), path / "__init__.py") if p.is_file()), None)


@cache
def _imports(module: str, path: Path) -> list[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise InputError(f"{path}: line {error.lineno}: {error.msg}") from None
    parents = module.split(".") + ["__init__"] * (path.name == "__init__.py")
    names: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = [*(parents[: -node.level] if node.level else []), *filter(None, [node.module])]
            names += [".".join(base), *(".".join([*base, alias.name]) for alias in node.names)]
    if "site-packages" in path.parts:  # the neighbours there are other projects
        names = [name for name in names if name.partition(".")[0] == parents[0]]
    return [name for name in names if name]


def package_digest() -> str:
    """Of all of gsda's source."""
    return digest(*(path.read_bytes() for path in sorted(_ROOT.glob("gsda/**/*.py"))))

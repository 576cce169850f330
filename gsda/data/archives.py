"""Fetching an archive from its mirrors, and unpacking it without trusting it."""

import shutil
import tarfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from gsda.runtime.files import atomic, sha256
from gsda.runtime.progress import log, progress
from gsda.settings.errors import InputError, reading


def download(mirrors: Sequence[str], checksum: str, path: Path) -> None:
    """Make sure that `path` has this SHA-256, from the first mirror that delivers it."""
    if path.exists():
        if (found := sha256(path)) != checksum:
            raise InputError(
                f"{path}: has the wrong checksum (SHA-256 {found}); delete it, "
                "or use it as it is with --config data=PATH"
            )
        return
    import pooch

    for url in mirrors:
        try:
            with atomic(path) as scratch:
                bar = progress(None, f"downloading {path.name}", total=1, unit="B", unit_scale=True)
                fetch = pooch.HTTPDownloader(bar, chunk_size=1 << 20, timeout=30)
                fetch(url, str(scratch), None)
                if sha256(scratch) != checksum:
                    raise InputError("wrong checksum")
            return
        except (OSError, InputError) as error:
            log.warning(
                "%s: %s", url, error if isinstance(error, InputError) else type(error).__name__
            )
    raise InputError(
        f"no mirror delivered the data with its checksum. Fetch {mirrors[0]} (SHA-256 {checksum}) "
        f"and save it as {path}, or name your copy with --config data=PATH"
    )


def unpack(archive: Path, folder: Path) -> None:
    """Extract a zip or tar file, unless a member would land outside `folder` or fill the disk."""

    def check(members: list[tuple[str, int]]) -> None:
        for name, _ in members:
            if not (folder / name).resolve().is_relative_to(folder.resolve()):
                raise InputError(f"member {name!r} escapes the folder")
        if (size := sum(size for _, size in members)) > shutil.disk_usage(folder).free:
            raise InputError(f"unpacks to {size:,} bytes, more than is free under {folder.parent}")

    with reading(archive):
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                check([(member.filename, member.file_size) for member in zipped.infolist()])
                zipped.extractall(folder)
        elif tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                check([(member.name, member.size) for member in tar])
                tar.extractall(folder, filter="data")
        else:
            raise InputError("is neither a folder nor a whole zip or tar archive")

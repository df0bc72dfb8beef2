"""The official CIFAR archives in their binary format, which needs no unpickling."""

import hashlib
import http.client
import shutil
import tarfile
import tempfile
import urllib.request
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from rich.console import Console
from rich.progress import wrap_file

from ratecheck import InputError

HOME = "https://www.cs.toronto.edu/~kriz/"
PIXELS = (3, 32, 32)


@dataclass(frozen=True)
class Archive:
    url: str
    md5: str  # as its authors publish it
    train: tuple[str, ...]
    test: tuple[str, ...]
    classes: int
    labels: int  # bytes before each image; the last is the class

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


SETS = {
    "cifar10": Archive(
        f"{HOME}cifar-10-binary.tar.gz",
        "c32a1d4ab5d03f1284b67883e8d87530",
        tuple(f"data_batch_{i}.bin" for i in range(1, 6)),
        ("test_batch.bin",),
        classes=10,
        labels=1,
    ),
    "cifar100": Archive(
        f"{HOME}cifar-100-binary.tar.gz",
        "03b5dce01913d631647c71ecec9e9cb8",
        ("train.bin",),
        ("test.bin",),
        100,
        2,
    ),
}


def load(archive: Archive, folder: Path | None, cache: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """The training and the test set, as images and classes. A folder may hold the archive or its files."""
    source = folder or _download(archive, cache)
    source = source / archive.name if (source / archive.name).is_file() else source
    wanted = archive.train + archive.test
    try:
        if source.is_file():
            with tarfile.open(source) as tar:
                found = ((PurePosixPath(member.name).name, member) for member in tar if member.isfile())
                files = {
                    name: file.read() for name, m in found if name in wanted and (file := tar.extractfile(m))
                }
        else:
            files = {
                p.name: p.read_bytes()
                for name in wanted
                for p in (*source.glob(f"*/{name}"), *source.glob(name))
            }
    except (OSError, EOFError, tarfile.TarError, zlib.error):
        raise InputError(f"{source} cannot be read as an archive; get {archive.url} again") from None
    for name in [name for name in wanted if name not in files][:1]:
        raise InputError(f"{source} has no {name}; it needs the binary version, {archive.url}")
    return [
        _images(archive, {name: files[name] for name in names}) for names in (archive.train, archive.test)
    ]


def _images(archive: Archive, files: dict[str, bytes]) -> tuple[np.ndarray, np.ndarray]:
    width = archive.labels + int(np.prod(PIXELS))
    for name, content in files.items():
        if (
            not content
            or len(content) % width
            or max(content[archive.labels - 1 :: width]) >= archive.classes
        ):
            raise InputError(f"{name} is not whole records of this data set; get {archive.url} again")
    records = np.frombuffer(b"".join(files.values()), np.uint8).reshape(-1, width)
    return records[:, archive.labels :].reshape(-1, *PIXELS).copy(), records[:, archive.labels - 1].astype(
        np.int64
    )


def _download(archive: Archive, cache: Path) -> Path:
    if (path := cache / archive.name).is_file():
        return path
    console = Console(stderr=True)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=cache) as scratch,
            urllib.request.urlopen(archive.url, timeout=30) as reply,
        ):
            draft, size = Path(scratch, archive.name), int(reply.headers.get("Content-Length") or 0)
            with (
                draft.open("wb") as file,
                wrap_file(reply, size, description=archive.name, console=console) as shown,
            ):
                shutil.copyfileobj(shown, file)
            if hashlib.md5(draft.read_bytes(), usedforsecurity=False).hexdigest() != archive.md5:
                raise InputError(f"what came from {archive.url} has the wrong checksum; try again")
            return draft.replace(path)
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise InputError(
            f"cannot download {archive.url} ({cause}); put it in a folder, and give --data DIR"
        ) from None

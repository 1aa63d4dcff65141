"""Versioned files, which are written whole or not at all."""

import contextlib
import io
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

#: A path, or a binary file that is open.
File = str | os.PathLike | BinaryIO


class Format(NamedTuple):
    """The files of the class ``owner``, which hold a ``noun``."""

    owner: str
    noun: str
    #: For each older version from 1, a function from its content to the next
    #: version's.
    upgrades: tuple[Callable[[dict[str, Any]], dict[str, Any]], ...] = ()

    @property
    def version(self) -> int:
        return 1 + len(self.upgrades)

    @property
    def tag(self) -> str:
        return f'{__package__}.{self.owner}'

    def refusal(self, path: Any, fault: str) -> ValueError:
        return ValueError(
            f"'{path}' {fault}; 'path' must be a file that "
            f"'{self.owner}.save' wrote"
        )

    @contextlib.contextmanager
    def checking(self, path: Any) -> Iterator[None]:
        """Refuses the file if its content makes the block fail."""
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise self.refusal(path, 'has missing or wrong fields') from error

    def with_header(self, content: dict[str, Any]) -> dict[str, Any]:
        return {'format': self.tag, 'version': self.version} | content

    def write(self, path: File, content: dict[str, Any]) -> None:
        content = self.with_header(content)
        if not isinstance(path, (str, bytes, os.PathLike)):
            buffer = io.BytesIO()  # If this fails, the file gets nothing.
            torch.save(content, buffer)
            _binary(path, 'write').write(buffer.getvalue())
            return
        path = Path(os.path.realpath(path))
        if not path.parent.is_dir():
            raise FileNotFoundError(
                f"'path' must be in an existing folder (got '{path}')"
            )
        draft = path.with_name(f'.{uuid.uuid4().hex}.tmp')
        mode = 0o600 if path.exists() else 0o666
        try:
            with open(draft, 'xb', opener=partial(os.open, mode=mode)) as file:
                torch.save(content, file)
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def read(self, path: File) -> dict[str, Any]:
        """Returns the content on the CPU, in the newest version. From torch
        2.10 on, no code in the file can run."""
        with _opened(path) as file:
            try:
                _check_sums(file)
                file.seek(0)
                saved = torch.load(file, 'cpu', weights_only=True, mmap=False)
            except Exception as error:  # Torch raises half a dozen kinds.
                fault = 'is truncated, damaged or foreign'
                raise self.refusal(path, fault) from error
        return self.upgraded(saved, path)

    def upgraded(self, saved: Any, path: Any) -> dict[str, Any]:
        """Checks the header of what came from ``path``, and returns that in
        the newest version."""
        if not isinstance(saved, dict) or saved.get('format') != self.tag:
            raise self.refusal(path, f'holds no {self.noun}')
        version = saved.get('version')
        if isinstance(version, int) and version > self.version:
            raise ValueError(
                f"'{path}' has the newer format version {version}, and this "
                f'release reads up to {self.version}; upgrade '
                f'pyg-cutoff-decoders'
            )
        if type(version) is not int or version < 1:
            raise self.refusal(path, 'has missing or wrong fields')
        with self.checking(path):
            for upgrade in self.upgrades[version - 1 :]:
                saved = upgrade(saved)
        return saved


def moved(value: Any, device: torch.device) -> Any:
    """Returns nested containers, with their tensors on ``device``."""
    if isinstance(value, Tensor):
        return value.detach().to(device)
    if isinstance(value, dict):
        return {key: moved(x, device) for key, x in value.items()}
    if isinstance(value, (list, tuple)):
        return [moved(x, device) for x in value]
    return value


def _binary(file: Any, method: str) -> BinaryIO:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(
            f"'path' must be a path, or a file that is open in the mode "
            f"'{method[0]}b' (got a '{type(file).__name__}')"
        )
    return file


def _opened(path: File) -> BinaryIO:
    """Returns a file to seek in. The caller's own file stays open."""
    if isinstance(path, (str, bytes, os.PathLike)):
        return open(path, 'rb')
    if not (content := _binary(path, 'read').read()):
        raise ValueError(
            "'path' has no bytes left to read; if you have just written it, "
            "call 'seek(0)' first"
        )
    return io.BytesIO(content)


def _check_sums(file: Any) -> None:
    """Checks each record as torch reads it. Torch writes checksums, unless it
    is told not to, but never compares them."""
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
    file.seek(0)
    reader = torch._C.PyTorchFileReader(file)
    for entry in entries:
        # Torch reads nothing from a record that is marked as a folder, and
        # hands out whatever its buffer held.
        damaged = entry.external_attr & 0x10
        if entry.CRC and not damaged:
            record = reader.get_record(entry.filename.partition('/')[2])
            damaged = zlib.crc32(record) != entry.CRC
        if damaged:
            raise zipfile.BadZipFile(f'Wrong checksum of {entry.filename}')

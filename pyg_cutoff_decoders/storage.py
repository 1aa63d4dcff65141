"""Versioned files, which are written whole or not at all."""

import os
import shutil
import uuid
import zipfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch


class Format(NamedTuple):
    """The files of the class ``owner``, which hold a ``noun``."""

    owner: str
    noun: str
    version: int

    @property
    def tag(self) -> str:
        return f'{__package__}.{self.owner}'

    def refusal(self, path: Any, fault: str) -> ValueError:
        return ValueError(
            f"'{path}' {fault}; 'path' must be a file that "
            f"'{self.owner}.save' wrote"
        )

    def write(self, path: str | os.PathLike, content: dict[str, Any]) -> None:
        path = Path(os.path.realpath(path))
        if not path.parent.is_dir():
            raise FileNotFoundError(
                f"'path' must be in an existing folder (got '{path}')"
            )
        draft = path.with_name(f'.{uuid.uuid4().hex}.tmp')
        mode = 0o600 if path.exists() else 0o666
        try:
            with open(draft, 'xb', opener=partial(os.open, mode=mode)) as file:
                header = {'format': self.tag, 'version': self.version}
                torch.save(header | content, file)
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def read(self, path: str | os.PathLike) -> dict[str, Any]:
        """The content, on the CPU. No code in the file is run."""
        with open(path, 'rb') as file:
            try:
                _check_sums(file)
                file.seek(0)
                saved = torch.load(file, 'cpu', weights_only=True, mmap=False)
            except Exception as error:  # Torch raises half a dozen kinds.
                fault = 'is truncated, damaged or foreign'
                raise self.refusal(path, fault) from error
        if not isinstance(saved, dict) or saved.get('format') != self.tag:
            raise self.refusal(path, f'holds no {self.noun}')
        version = saved.get('version')
        if isinstance(version, int) and version > self.version:
            raise ValueError(
                f"'{path}' has the newer format version {version}, and this "
                f'release reads up to {self.version}; upgrade '
                f'pyg-cutoff-decoders'
            )
        if version != self.version:
            raise self.refusal(path, 'has missing or wrong fields')
        return saved


def _check_sums(file: Any) -> None:
    # Torch writes checksums, unless it is told not to, but never reads them.
    with zipfile.ZipFile(file) as archive:
        if any(entry.CRC for entry in archive.infolist()):
            if (damaged := archive.testzip()) is not None:
                raise zipfile.BadZipFile(f'Wrong checksum of {damaged}')

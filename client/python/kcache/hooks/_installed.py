"""Tells builds of a package apart, equally in each environment, without reading all of its large files."""

from __future__ import annotations

import base64
import csv
import hashlib
import os
from pathlib import Path

from ._sharing import HEAD_BYTES, content_of, digest_of


def _recorded(folder: Path, distribution: str) -> dict[Path, tuple[str, str, int]]:
    """Returns the digest and the size that an installer has recorded for each library, and when it did."""
    found = {}
    for top in folder.parents:
        for record in top.glob(f"{distribution}-*.dist-info/RECORD"):
            written = record.stat().st_mtime_ns
            for row in csv.reader(record.read_text(errors="replace").splitlines()):
                if len(row) == 3 and row[2].isdigit() and int(row[2]) > HEAD_BYTES:
                    found[top / row[0]] = (row[1], row[2], written)
        if found:
            break
    return found


def _as_recorded(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while piece := file.read(HEAD_BYTES):
            digest.update(piece)
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")


def installed_files(folder: str, distribution: str, *patterns: str) -> str:
    """Returns a digest of the names and the contents of the folder's files that match.

    A large file is read whole unless it is as the installer of the distribution, which may be a pattern too,
    has recorded it. Its head alone would not do, because not every library has a build id.
    """
    top = Path(os.path.abspath(folder))
    recorded, lines = _recorded(top, distribution), []
    for path in sorted({path for pattern in patterns for path in top.glob(pattern) if path.is_file()}):
        status, whole = path.stat(), ""
        if status.st_size > HEAD_BYTES:
            whole, size, written = recorded.get(path, ("", "", 0))
            if size != str(status.st_size) or status.st_mtime_ns > written:
                whole = _as_recorded(path)
        lines.append(f"{path.relative_to(top)} {content_of(str(path), HEAD_BYTES)} {whole}")
    return digest_of("\n".join(lines))

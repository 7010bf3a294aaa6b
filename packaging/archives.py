"""Writes archives whose bytes depend on nothing but their files."""

import base64
import gzip
import hashlib
import io
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

Files = dict[str, bytes]


def mode(name: str) -> int:
    return 0o755 if PurePosixPath(name).parent.name in ("bin", "scripts") else 0o644


def checksums(files: Files) -> bytes:
    """In the form that `sha256sum --check` reads."""
    return "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in sorted(files.items())).encode()


def write_tar(path: Path, top: str, files: Files) -> Path:
    with gzip.GzipFile(path, "wb", compresslevel=6, mtime=0) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
        for name, data in sorted(files.items()):
            member = tarfile.TarInfo(f"{top}/{name}")
            # 1985, as npm has it: some tools take a time of zero for a fault.
            member.size, member.mode, member.mtime = len(data), mode(name), 499_162_500
            tar.addfile(member, io.BytesIO(data))
    return path


def write_wheel(path: Path, record: str, files: Files) -> Path:
    def line(name: str, data: bytes) -> str:
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        return f"{name},sha256={digest},{len(data)}\n"

    listed = "".join(line(name, data) for name, data in files.items()) + f"{record},,\n"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in {**files, record: listed.encode()}.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100000 | mode(name)) << 16
            wheel.writestr(member, data, zipfile.ZIP_DEFLATED)
    return path

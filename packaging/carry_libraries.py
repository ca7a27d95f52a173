"""Adds to an installation the libraries that it needs from a conda environment, and their licences.

The copies get sonames and symbol versions of their own. So the dynamic linker never takes one of them for a
library of the user's program, nor the other way round.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection

# Each replacement is as long as what it replaces, because the names are changed in place.
PRIVATE_VERSIONS = {"GLIBCXX_": "KCLIBCX_", "CXXABI_": "KCXABI_", "NETTLE_": "KCNTTL_"}
# Parts of these packages are compiled into the programs.
BUILT_IN_PACKAGES = {"cli11", "libnghttp2-static", "nlohmann_json", "tomlplusplus"}


def patchelf(*arguments: str | Path) -> str:
    return subprocess.run(["patchelf", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def private_name(soname: str) -> str:
    return soname.replace(".so", "-kcache.so", 1)


def needed_from(environment: Path, file: Path) -> list[str]:
    """Returns the libraries that the file needs and the environment has. It does not have glibc."""
    needed = patchelf("--print-needed", file).split()
    # The C library opens libgcc_s by its usual name, and two copies cannot unwind one stack.
    return [name for name in needed if (environment / "lib" / name).exists() and name != "libgcc_s.so.1"]


def make_versions_private(file: Path) -> None:
    """Renames the symbol versions that the file defines or needs."""
    with file.open("r+b") as stream:
        names: dict[int, str] = {}
        for section in ELFFile(stream).iter_sections():
            if isinstance(section, (GNUVerDefSection, GNUVerNeedSection)):
                field = "vda_name" if isinstance(section, GNUVerDefSection) else "vna_name"
                strings = section.stringtable["sh_offset"]
                for _, versions in section.iter_versions():
                    names.update({strings + version[field]: version.name for version in versions})
        for offset, name in names.items():
            for usual, private in PRIVATE_VERSIONS.items():
                if name.startswith(usual):
                    stream.seek(offset)
                    stream.write(private.encode())


def copy_licences(environment: Path, libraries: set[str], licences: Path) -> None:
    paths = {f"lib/{name}" for name in libraries}
    for record in (environment / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if package["name"] not in BUILT_IN_PACKAGES and paths.isdisjoint(package["files"]):
            continue
        folder = licences / package["name"]
        folder.mkdir(parents=True)
        (folder / "ORIGIN").write_text(
            f"{package['name']} {package['version']}, build {package['build']}, from conda-forge.\n"
            f"Licence: {package['license']}\n"
        )
        unpacked = Path(package["extracted_package_dir"])
        if package["name"] == "libstdcxx":
            # This package has only the exception that GCC adds to its licence.
            shutil.copytree(unpacked / "share/licenses/libstdc++", folder, dirs_exist_ok=True)
            shutil.copy("/usr/share/common-licenses/GPL-3", folder)
        else:
            shutil.copytree(unpacked / "info/licenses", folder, dirs_exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("folder", type=Path, help="where the libraries go")
    parser.add_argument("licences", type=Path, help="where their licences go")
    parser.add_argument("files", type=Path, nargs="+", help="the installation's programs and libraries")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)

    carried: set[str] = set()
    waiting: list[Path] = arguments.files
    while waiting:
        file = waiting.pop()
        needed = needed_from(arguments.environment, file)
        for name in set(needed) - carried:
            copy = arguments.folder / private_name(name)
            shutil.copy(arguments.environment / "lib" / name, copy)
            subprocess.run(["strip", "--strip-unneeded", copy], check=True)
            patchelf("--set-soname", copy.name, copy)
            carried.add(name)
            waiting.append(copy)
        if not needed:
            patchelf("--remove-rpath", file)
            make_versions_private(file)
            continue
        patchelf(*(part for name in needed for part in ("--replace-needed", name, private_name(name))), file)
        patchelf("--set-rpath", "$ORIGIN/" + os.path.relpath(arguments.folder, file.parent), file)
        make_versions_private(file)
    copy_licences(arguments.environment, carried, arguments.licences)


if __name__ == "__main__":
    main()

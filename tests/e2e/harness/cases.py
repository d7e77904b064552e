"""The optional collection of reference images in ../shared/fixtures, one folder for each kind."""

import csv
import lzma
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from . import ROOT
from .tools import tool

FIXTURES = ROOT.parent / "shared/fixtures"


@dataclass
class Case:
    """A line of a MANIFEST.tsv. Its columns are attributes: name, image, secret, expect, ..."""

    folder: Path
    columns: dict

    def __getattr__(self, column):
        try:
            return vars(self)["columns"][column]
        except KeyError:
            raise AttributeError(column) from None

    def unpack(self, name):
        """Puts a copy of the file `name`, or of `name`.xz unpacked, in the current folder."""
        target = Path(name.removesuffix(".xz")).absolute()
        packed = self.folder / f"{target.name}.xz"
        if packed.exists():
            with lzma.open(packed) as source, open(target, "wb") as copy:
                shutil.copyfileobj(source, copy)
        else:
            shutil.copyfile(self.folder / name, target)
        return target

    def unpack_disks(self):
        """For a case whose images are in a sparse archive. Returns the names of those to use."""
        tool("tar", "--extract", "--no-same-owner", "--file", self.folder / self.archive)
        return self.images.split()

    def unpack_options(self):
        """Returns the case's options as words, having unpacked each file that they name."""
        words = [] if self.options == "-" else self.options.split()
        for word in words:
            if (self.folder / word).is_file() or (self.folder / f"{word}.xz").is_file():
                self.unpack(word)
        return words


def cases(kind, where=lambda case: True):
    """Returns values for pytest.mark.parametrize. Without the collection, that is one skip."""
    manifest = FIXTURES / kind / "MANIFEST.tsv"
    if not manifest.exists():
        reason = f"the reference images in ../shared/fixtures/{kind} are absent"
        return [pytest.param(None, id=kind, marks=pytest.mark.skip(reason=reason))]
    with open(manifest, newline="", encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        found = [Case(manifest.parent, row) for row in rows]
    return [pytest.param(case, id=case.name, marks=pytest.mark.emulated)
            for case in found if where(case)]

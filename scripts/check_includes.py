"""Checks that the includes under src point the way that docs/design/architecture.md says."""

import re
import sys
from pathlib import Path
from typing import Iterator

# What each folder may include besides itself. Each also gets all that those may.
BELOW: dict[str, list[str]] = {
    "util": [],
    "work": ["util"],
    "crypto": ["util"],
    "stats": ["util"],
    "admin": ["util"],
    "block": ["work", "stats"],
    "store": ["block", "crypto"],
    "target": ["block", "crypto"],
    "export": ["block", "crypto"],
    "graph": ["store", "target"],
    "keys": ["store"],
    "format": ["graph", "keys"],
    "plan": ["format", "files", "admin"],
    "files": ["block", "crypto"],
    "library": ["plan"],
    "doctor": ["export"],
    "cli": ["doctor", "admin"],
}

# In these folders each name is one store, target or export, and may not include another, but for
# these shared parts.
SHARED: dict[str, set[str]] = {
    "store": {"remote", "store"},
    "target": {"array", "check", "fields", "persistent", "target"},
    "export": {"flow", "listener", "peer", "port", "request_limits", "status", "stream", "tls"},
}

# These choose among the names of their folder, and so may include any.
CHOOSERS = {"store/output.c", "store/store.c"}

# A public header counts as part of the folder that implements it.
PUBLIC = {"lamina/work.h": "work/", "lamina/lamina.h": "library/"}

# The library is the program's only door to volumes. The exports have one more.
DOORS = {"lamina/lamina.h": "cli/", "library/private.h": "cli/serve/"}

INCLUDE = re.compile(r'\s*#\s*include\s*(?:"([^"]+)"|<(lamina/[^>]+)>)')


def reach(folder: str) -> set[str]:
    return {folder}.union(*map(reach, BELOW[folder]))


def place(name: str) -> tuple[str, str]:
    """The folder and the part of it: target and vdo, for target/vdo/read.c and for target/vdo.h."""
    folder, _, rest = PUBLIC.get(name, name).partition("/")
    return folder, re.split(r"[/.]", rest)[0]


def objection(source: str, included: str) -> str | None:
    (folder, part), (other_folder, other_part) = place(source), place(included)
    if folder not in BELOW:
        return f"src/{folder} has no place in the order of folders"
    if other_folder not in BELOW or ".." in included:
        return "name it from the top of src"
    if source.startswith(DOORS.get(included, "/")):
        return None
    if other_folder not in reach(folder):
        return f"{folder} may not include {other_folder}"
    if (folder == other_folder and folder in SHARED and source not in CHOOSERS
            and other_part not in {part, *SHARED[folder]}):
        return f"one {folder} may not include another"
    return None


def faults(root: Path) -> Iterator[str]:
    for path in sorted(root.rglob("*.[ch]")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if match := INCLUDE.match(line):
                included = match[1] or match[2]
                if reason := objection(str(path.relative_to(root)), included):
                    yield f"{path}:{number}: {included}: {reason}"


def main() -> None:
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)


if __name__ == "__main__":
    main()

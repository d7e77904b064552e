"""The check of the includes' direction must be able to fail."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT


@pytest.mark.parametrize("source, included, reason", [
    ("target/vdo/read.c", '"target/vdo/format/slab.h"', None),
    ("export/nbd/server.c", '"export/listener.h"', None),
    ("cli/read.c", '"util/error.h"', None),
    ("cli/read.c", "<lamina/lamina.h>", None),
    ("cli/serve/serve.c", '"library/private.h"', None),
    ("cli/read.c", '"library/private.h"', "cli may not include library"),
    ("cli/read.c", '"plan/plan.h"', "cli may not include plan"),
    ("cli/serve/serve.c", '"store/store.h"', "cli may not include store"),
    ("target/linear.c", '"graph/graph.h"', "target may not include graph"),
    ("work/queue.c", '"block/request.h"', "work may not include block"),
    ("stats/sample.c", '"block/request.h"', "stats may not include block"),
    ("block/copy.c", "<lamina/lamina.h>", "block may not include library"),
    ("target/linear.c", '"store/file.h"', "target may not include store"),
    ("target/linear.c", '"target/verity/format.h"', "one target may not include another"),
    ("export/stream.c", '"export/nbd/server.h"', "one export may not include another"),
    ("block/copy.c", '"block/../cli/text.h"', "name it from the top"),
    ("new/thing.c", '"util/error.h"', "src/new has no place"),
])
def test_direction_of_an_include(source, included, reason):
    path = Path("src", source)
    path.parent.mkdir(parents=True)
    path.write_text(f"#include {included}\n")
    result = subprocess.run([sys.executable, ROOT / "scripts/check_includes.py", "src"],
                            capture_output=True, text=True)
    assert result.returncode == (1 if reason else 0)
    assert (reason or "") in result.stderr

"""What the end-to-end tests share. docs/design/testing.md is the guide."""

from pathlib import Path

import pytest

# A failed assertion in these modules then shows its values, as one in a test does.
pytest.register_assert_rewrite("harness.guest", "harness.kernel_vdo",
                               "harness.program", "harness.reencryption", "harness.refusal",
                               "harness.tools", "harness.trees",
                               "harness.vhost", "harness.wire")

ROOT = Path(__file__).resolve().parents[3]

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

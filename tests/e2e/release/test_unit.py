"""The hardening of lamina@.service. test_install.py checks the units as they are installed."""

import re
import sys
from pathlib import Path

from harness import ROOT
from harness.containers import make_plain, wrap
from harness.images import make_luks
from harness.tools import require_module, tool

HARDENING = (ROOT / "packaging/unprivileged.conf").read_text()

# Runs a program as the unit's SystemCallFilter= and SystemCallErrorNumber= would.
FILTER = """
import errno, os, seccomp, sys
rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
for name in sys.argv[1].split():
    if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
        rules.add_rule(seccomp.ALLOW, name)
rules.load()
os.execv(sys.argv[2], sys.argv[2:])
"""


def test_exposure_is_under_3():
    unit = (ROOT / "packaging/lamina@.service.in").read_text()
    unit = unit.replace("@PRIVILEGES@", HARDENING).replace("@BINDIR@/lamina", "/bin/true")
    unit = unit.replace("@RIVALRY@", "")
    Path("lamina@.service").write_text(unit)
    report = tool("systemd-analyze", "security", "--offline=true", "./lamina@disk.service").stdout
    assert float(re.search(r"Overall exposure level for \S+: ([\d.]+)", report)[1]) < 3, report


def allowed_calls():
    groups = {}
    for line in tool("systemd-analyze", "syscall-filter").stdout.splitlines():
        if line.startswith("@"):
            members = groups[line.strip()] = []
        elif re.fullmatch(r" +@?[\w-]+", line):
            members.append(line.strip())

    def expand(names):
        return {call for name in names for call in (expand(groups[name]) if name in groups
                                                    else [name])}

    allowed = set()
    for denies, names in re.findall(r"^SystemCallFilter=(~?)(.*)", HARDENING, re.MULTILINE):
        allowed = allowed - expand(names.split()) if denies else allowed | expand(names.split())
    return allowed


def test_server_works_and_confines_itself_under_the_filter(lamina):
    require_module("seccomp")
    wrapper = [sys.executable, "-c", FILTER, " ".join(allowed_calls())]
    script = f"""set -e; nbdcopy "$uri" null:; {lamina.program} read --admin admin --output copy"""
    make_plain()
    for arguments in make_luks().arguments, [wrap("plain", "disk.qcow2", "qcow2")]:
        result = lamina.run("serve", *arguments, "--admin", "admin", "--listen", "127.0.0.1:0",
                            "--run", script, wrapper=wrapper)
        assert result.stderr == "lamina: copying the volume as it is at this instant\n"

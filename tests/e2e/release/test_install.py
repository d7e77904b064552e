"""The Debian packages and `meson install`, from one build of a fresh clone that is then removed.

Only what is committed is tested. Nothing is installed outside the scratch folder.
"""

import configparser
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT
from harness.ext4 import make_ext4, write_files
from harness.images import make_luks
from harness.manual import FSTAB, commands_by_section, follow, make_laptop
from harness.program import Lamina
from harness.tools import TIME_LIMIT_SECONDS, assert_same, missing, noise, require, tool

pytestmark = [pytest.mark.install, pytest.mark.xdist_group("install")]

BUILD_LIMIT_SECONDS = 600
WORK_EXAMPLES = ["sum", "zone", "delay", "pool"]


@pytest.fixture(scope="module")
def built(scratch):
    """Holds the packages, and the trees `debian` and `meson`, each of which stands for /."""
    folder, clone = scratch / "install", scratch / "clone"
    for name in "dpkg-buildpackage", "dh":
        require(name)
    if not (ROOT / ".git").exists():
        missing("a git repository to clone")
    tool("git", "clone", "--quiet", ROOT.as_uri(), clone)
    # The quickest build that keeps the checks of _FORTIFY_SOURCE, which no other test has.
    quick = {"DEB_CFLAGS_APPEND": "-Og -g0", "DEB_BUILD_OPTIONS": "noautodbgsym"}
    subprocess.run([clone / "scripts/package"], env={**os.environ, **quick}, check=True,
                   timeout=BUILD_LIMIT_SECONDS)
    folder.mkdir()
    [build] = clone.glob("build-package/lamina/obj-*")
    tool("meson", "install", "-C", build, "--no-rebuild", "--destdir", folder / "meson")
    for package in clone.glob("build-package/*.deb"):
        tool("dpkg-deb", "--extract", shutil.copy(package, folder), folder / "debian")
    shutil.rmtree(clone)
    return folder


@pytest.fixture(params=["debian", "meson"])
def root(built, request):
    return built / request.param


@pytest.fixture
def installed(root, tmp_path):
    runner = Lamina(root / "usr/bin/lamina", tmp_path)
    yield runner
    runner.close()


@pytest.fixture
def image(installed):
    """A LUKS volume that holds plain.expected."""
    image = make_luks()
    Path("plain.expected").write_bytes(noise(image.size_bytes))
    installed.run("write", *image.arguments, "--input", "plain.expected")
    return image


def library_folder(root):
    [library] = root.glob("usr/lib/*/liblamina.so")
    return library.parent


def compile_example(root, page, name, package):
    tool(sys.executable, ROOT / "tests/unit/work/example.py", ROOT / f"man/{page}.3.scd",
         f"{name}.c", f"{name}.c")
    flags = tool("pkg-config", "--cflags", "--libs", package, env={
        "PKG_CONFIG_LIBDIR": library_folder(root) / "pkgconfig", "PKG_CONFIG_SYSROOT_DIR": root})
    tool("gcc", "-Wall", "-Werror", "-o", name, f"{name}.c", *flags.stdout.split())
    return Path(name).absolute()


def run_example(root, *words, **options):
    return tool(*words, env={"LD_LIBRARY_PATH": library_folder(root)}, **options)


def manual(root, name):
    page = tool("man", "--warnings", "--nh", "--nj", "-M", root / "usr/share/man", name,
                env={**os.environ, "LC_ALL": "C", "MANWIDTH": "200"})
    assert page.stderr == ""
    return " ".join(page.stdout.split())


def test_program_runs_the_example_of_the_readme(installed):
    make_laptop(installed)
    [commands] = commands_by_section(ROOT / "README.md")["From a disk to a file"]
    output = follow(installed, commands).text
    assert "--volume vg/root" in output and output.endswith(FSTAB)


def test_program_serves_a_volume(installed, image):
    require("nbdcopy")
    installed.run("serve", "disk.luks", "--key-file", image.key_file, "--run",
                  'nbdcopy "$uri" plain.img')
    assert_same(Path("plain.img").read_bytes(), Path("plain.expected").read_bytes())


def test_examples_of_the_manual_work(root, installed, image):
    greet, total = (compile_example(root, "liblamina", name, "lamina")
                    for name in ("greet", "total"))
    result = run_example(root, greet, image.path, input=image.key_file.read_text())
    assert (result.stdout, result.stderr) == ("hello\n", "")
    contents = installed.contents(image)
    assert contents[1000:1006] == b"hello\0"
    assert run_example(root, total, image.path, image.key_file).stdout == f"{sum(contents)}\n"
    assert "wrong passphrase" in run_example(root, greet, image.path, input="no", status=2).stderr
    # The library itself prints nothing.
    image.path.write_bytes(b"LUKS\xba\xbe\0\2" + noise(1 << 20))
    assert run_example(root, total, image.path, image.key_file, status=6).stderr == ""
    write_files({"etc/motd": b"welcome\n"})
    cat = compile_example(root, "liblamina", "cat", "lamina")
    assert run_example(root, cat, make_ext4(), "/etc/motd").stdout == "welcome\n"
    for name in WORK_EXAMPLES:
        run_example(root, compile_example(root, "lamina-work", name, "lamina-work"))


def test_python_module_is_whole_and_reads_a_volume(built, root, image):
    folder = root / "usr/lib/python3/dist-packages"
    assert ({path.name for path in (folder / "lamina").iterdir()}
            == {path.name for path in (ROOT / "python/lamina").iterdir() if path.is_file()})
    script = (f"import sys; sys.path.insert(0, '{folder}'); import lamina; "
              f"volume = lamina.open('{image.path}', key_file='{image.key_file}'); "
              "open('plain.img', 'wb').write(volume.read())")
    run_example(root, sys.executable, "-B", "-c", script)
    assert_same(Path("plain.img").read_bytes(), Path("plain.expected").read_bytes())
    [archive] = built.glob("python3-lamina_*_all.deb")
    needs = tool("dpkg-deb", "--field", archive, "Depends").stdout
    assert "liblamina0" in needs and "python3" in needs


@pytest.mark.parametrize("name, version", [("lamina", "LAMINA"), ("lamina-work", "LAMINA_WORK")])
def test_library_exports_its_header_and_no_more(root, name, version):
    library = library_folder(root) / f"lib{name}.so.0"
    header = root / f"usr/include/lamina/{name.removeprefix('lamina-')}.h"
    declared = re.findall(r"^(?!typedef)\w[^(\n]*\b(lamina_\w+)\(", header.read_text(), re.M)
    exported = re.findall(r" [^A] (\S+)$", tool("nm", "-D", "--defined-only", library).stdout, re.M)
    jobs = re.findall(r"^lamina_job_function\s+(lamina_\w+);", header.read_text(), re.M)
    versions = dict(symbol.split(f"@@{version}_") for symbol in exported)
    assert sorted(versions) == sorted(declared + jobs)
    # A program that was linked against the first release asks for its calls by this version.
    assert list(versions.values()).count("0.1") == (25 if name == "lamina" else len(declared))
    page = manual(root, "liblamina" if name == "lamina" else name)
    if name == "lamina":
        for prototype in re.findall(r"^\w[^(\n]*\blamina_\w+\([^;]*;", header.read_text(), re.M):
            assert " ".join(prototype.split()) in page
        assert [call for call in declared if f"{call}()" not in page] == []
        assert [job for job in jobs if page.count(job) < 2] == []
    dynamic = tool("readelf", "--dynamic", library).stdout
    assert f"soname: [{library.name}]" in dynamic and "PATH" not in dynamic
    for language, standard in ("c", "c99"), ("c++", "c++11"):
        tool("gcc", "-x", language, f"-std={standard}", "-pedantic-errors", "-fsyntax-only", header)
    # As the bindings of other languages load it.
    tool(sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", library)


def test_manual_has_every_command_and_option(root, installed):
    page = manual(root, "lamina")
    commands = re.findall(r"^  ([a-z]+)  +[a-z]", installed.run("--help").text, re.MULTILINE)
    assert "serve" in commands and "7 I/O error or no space" in page
    for command in commands:
        text = installed.run(command, "--help").text
        assert text.splitlines()[0].removeprefix("Usage: ") in page
        for option in re.findall(r"^  (--.*(?:\n {26}.*)?)", text, re.MULTILINE):
            assert " ".join(option.split()) in page
    assert (root / "usr/share/doc/lamina/docs/reference/install.md").is_file()
    completion = root / "usr/share/bash-completion/completions/lamina"
    assert "-F _lamina" in tool("bash", "-c", f"source {completion}; complete -p lamina").stdout


def test_unit_is_valid_and_serves_with_its_credential(root, installed, image, tmp_path):
    text = (root / "usr/lib/systemd/system/lamina@.service").read_text()
    text = text.replace("=/usr/bin/lamina ", f"={installed.program} ")
    Path("lamina@.service").write_text(text)
    assert tool("systemd-analyze", "verify", "--man=no", "./lamina@disk.service").stderr == ""

    # What the manager would do with it.
    for specifier, value in ("%i", "disk"), ("%d", "credentials"), ("%t", "run"):
        text = text.replace(specifier, value)
    unit = configparser.ConfigParser(strict=False)
    unit.read_string(text)
    service = unit["Service"]
    assert (service["Type"], service["TimeoutStopSec"]) == ("notify", "infinity")
    assert f"u {service['User']} " in (root / "usr/lib/sysusers.d/lamina.conf").read_text()
    as_root = (root / "usr/lib/systemd/system/lamina-root@.service").read_text()
    assert "User=" not in as_root and "\nConflicts=lamina@%i.service\n" in as_root
    assert unit["Unit"]["Before"] == "lamina-root@disk.service"
    Path("credentials").mkdir()
    image.key_file.rename(Path("credentials", service["LoadCredential"].partition(":")[0]))
    Path("run", service["RuntimeDirectory"]).mkdir(parents=True)
    variables = dict([service["Environment"].split("=", 1)], IMAGE="disk.luks", OPTIONS="--direct")
    _, *words = re.sub(r"\$\{?(\w+)\}?", lambda name: variables[name[1]],
                       service["ExecStart"]).split()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.settimeout(TIME_LIMIT_SECONDS)
        manager.bind("notify")
        server = installed.popen(*words, env={"NOTIFY_SOCKET": str(tmp_path / "notify")})
        assert manager.recv(100) == b"READY=1"
        tool("nbdcopy", "nbd+unix:///?socket=run/lamina/disk/nbd.sock", "plain.img")
        server.terminate()
        assert server.wait(TIME_LIMIT_SECONDS) == 0
    assert_same(Path("plain.img").read_bytes(), Path("plain.expected").read_bytes())


def test_packages_name_what_they_need(built):
    """dpkg finds the libraries that are linked, but not those that are loaded on first use."""
    control = (ROOT / "debian/control").read_text()
    for package in (ROOT / "scripts/packages/build.txt").read_text().split():
        assert package in ("gcc", "libc6-dev") or f" {package}," in control
    for package, file in ("lamina", "usr/bin/lamina"), ("liblamina0", "usr/lib/*/liblamina.so.0"):
        [archive], [binary] = built.glob(f"{package}_*.deb"), built.glob(f"debian/{file}")
        named = tool("dpkg-deb", "--field", archive, "Depends", "Recommends", "Suggests").stdout
        libraries = re.findall(r"\0lib([\w-]+)\.so\.\d+(?=\0)",
                               binary.read_bytes().decode("latin-1"))
        assert {"cryptsetup", "nbd", "rbd"} <= set(libraries)
        for name in set(libraries) - {"lamina", "resolv"}:  # That one is part of libc6.
            name = {"crypto": "ssl"}.get(name, name)
            assert re.search(rf"\b(lib)?{name}", named), f"{package} does not ask for lib{name}"

"""`read` and `write`, and the care that they take of the files around them."""

import os
import re
import stat
import subprocess
import time
from pathlib import Path

import pytest

from harness import MIB
from harness.faults import SyncSpy, small_filesystem
from harness.images import make_luks, make_raw
from harness.refusal import BUSY, DENIED, IO, UNSUPPORTED, USAGE, refused
from harness.terminal import Terminal
from harness.tools import TIME_LIMIT_SECONDS, assert_same, noise, require


@pytest.fixture
def image():
    return make_luks(size_bytes=MIB, sector_bytes=4096)


@pytest.mark.parametrize("route", ["file", "redirected", "pipe"])
def test_write_changes_only_as_much_as_it_is_given(lamina, image, route):
    before = lamina.contents(image)
    data = noise(600_001)
    Path("data").write_bytes(data)
    with open("data", "rb") as file:
        words, options = {"file": (["--input", "data"], {}), "redirected": ([], {"stdin": file}),
                          "pipe": ([], {"input": data})}[route]
        assert lamina.run("write", *image.arguments, *words, **options).stderr == ""
    assert_same(lamina.contents(image), data + before[len(data):])


def test_write_starts_where_standard_input_stands(lamina, image):
    Path("data").write_bytes(b"skip" + noise(MIB))
    with open("data", "rb", buffering=0) as file:
        file.seek(4)
        lamina.run("write", *image.arguments, stdin=file)
    assert_same(lamina.contents(image), noise(MIB))


def test_write_turns_holes_into_zeros(lamina, image):
    lamina.run("write", *image.arguments, "--input", make_raw(size_bytes=MIB).path)
    assert_same(lamina.contents(image), bytes(MIB))


def test_write_refuses_a_file_that_is_too_large_and_changes_nothing(lamina, image):
    Path("data").write_bytes(noise(MIB + 1))
    refused(lamina, IO, "nothing was written", "write", *image.arguments, "--input", "data")
    with open("data", "rb") as file:
        refused(lamina, IO, "nothing was written", "write", *image.arguments, stdin=file)


def test_write_reports_a_pipe_that_is_too_long_and_does_not_resize(lamina, image):
    length = image.path.stat().st_size
    assert "larger" in lamina.run("write", *image.arguments, input=noise(MIB + 1), status=IO).stderr
    assert image.path.stat().st_size == length


@pytest.mark.parametrize("name, status, cause", [
    ("disk.luks", USAGE, "same file"), ("missing", UNSUPPORTED, "No such file"),
    (".", UNSUPPORTED, "directory")])
def test_write_refuses_unfit_input(lamina, image, name, status, cause):
    refused(lamina, status, cause, "write", *image.arguments, "--input", name)


def test_write_flushes_before_it_reports_success(lamina, image, sync_spy_library):
    spy = SyncSpy(sync_spy_library, image)
    lamina.run("write", *image.arguments, input=noise(MIB), env=spy.env)
    assert_same(lamina.contents(spy.durable), noise(MIB))
    spy.fail_syncs()
    lamina.run("write", *image.arguments, input=b"more", env=spy.env, status=IO)


def test_write_to_a_full_disk(lamina):
    os.mkdir("small")
    image = make_luks("small/disk.luks", 16 * MIB)
    wrapper = small_filesystem(lamina, "small", 4 * MIB)
    result = lamina.run("write", *image.arguments, input=noise(16 * MIB), wrapper=wrapper,
                        status=IO)
    assert "No space" in result.stderr


def test_output_is_private_and_exact(lamina, image):
    assert lamina.run("read", *image.arguments, "--output", "out").stderr == ""
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o600
    assert_same(Path("out").read_bytes(), lamina.contents(image))


def syncs_of(lamina, *arguments, **options):
    """The names of the calls that flush or name a file, in order."""
    calls = "fsync,fdatasync,sync_file_range,linkat,rename,renameat,renameat2"
    lamina.run(*arguments, wrapper=[require("strace"), "-fqq", "-o", "calls", "-e", calls],
               **options)
    return re.findall(r"^\d+ +(\w+)\(", Path("calls").read_text(), re.MULTILINE)


@pytest.mark.unsanitized
def test_new_output_is_written_back_on_the_way_and_flushed_with_its_folder(lamina):
    image = make_luks(size_bytes=17 * MIB)
    assert syncs_of(lamina, "read", *image.arguments, "--output", "out") == [
        "sync_file_range", "sync_file_range", "fdatasync", "linkat", "fsync"]
    with open("redirected", "wb") as file:
        assert syncs_of(lamina, "read", *image.arguments, stdout=file) == [
            "sync_file_range", "sync_file_range", "fdatasync"]


def test_output_that_cannot_be_flushed_does_not_appear(lamina, image, sync_spy_library):
    spy = SyncSpy(sync_spy_library, image)
    spy.fail_syncs()
    lamina.run("read", *image.arguments, "--output", "out", env=spy.env, status=IO)
    assert not Path("out").exists()


def test_output_has_holes_for_zeros(lamina, image):
    lamina.run("write", *image.arguments, input=b"start".ljust(MIB, b"\0"))
    lamina.run("read", *image.arguments, "--output", "out")
    assert_same(Path("out").read_bytes(), b"start".ljust(MIB, b"\0"))
    assert os.stat("out").st_blocks * 512 < MIB // 4


def test_output_replaces_a_longer_file_through_a_link(lamina, image):
    Path("out").write_bytes(noise(2 * MIB))
    os.symlink("out", "link")
    lamina.run("read", *image.arguments, "--output", "link")
    assert os.readlink("link") == "out"
    assert_same(Path("out").read_bytes(), lamina.contents(image))


def test_output_through_a_link_to_nothing(lamina, image):
    os.symlink("nothing", "link")
    refused(lamina, UNSUPPORTED, "symbolic link", "read", *image.arguments, "--output", "link")


@pytest.mark.parametrize("name", [".", "missing/out", "missing/", "disk.luks/out"])
def test_output_that_cannot_be_a_file(lamina, image, name):
    refused(lamina, UNSUPPORTED, name, "read", *image.arguments, "--output", name)


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("name, role", [("disk.luks", "the image"), ("header", "--header"),
                                        ("disk.luks.key", "--key-file")])
def test_output_is_never_a_file_of_the_volume(lamina, name, role, link):
    image = make_luks(size_bytes=4096, header="header")
    link(name, "alias")
    refused(lamina, USAGE, f"same file as {role}", "read", *image.arguments, "--output", "alias")


@pytest.mark.parametrize("command", ["read", "info"])
def test_standard_output_is_never_the_image(lamina, image, command):
    with open(image.path, "r+b") as file:
        refused(lamina, USAGE, "same file as the image", command, *image.arguments, stdout=file)


def test_output_that_is_in_use(lamina, image):
    other = make_raw()
    with lamina.serve(*other.arguments, "--read-only"):
        refused(lamina, BUSY, "in use", "read", *image.arguments, "--output", other.path)


def test_output_that_is_write_protected(lamina, image):
    Path("out").touch(0o400)
    refused(lamina, DENIED, "Permission denied", "read", *image.arguments, "--output", "out")


def test_wrong_passphrase_spares_the_output(lamina, image):
    Path("out").write_bytes(b"precious")
    for name in "out", "new":
        refused(lamina, DENIED, "passphrase", "read", image.path, "--output", name, input=b"wrong")


def test_output_to_a_pipe_is_written_in_place(lamina, image):
    os.mkfifo("pipe")
    process = lamina.popen("read", *image.arguments, "--output", "pipe")
    received = Path("pipe").read_bytes()
    assert process.wait(TIME_LIMIT_SECONDS) == 0
    assert Path("pipe").is_fifo()
    assert_same(received, lamina.contents(image))


def test_output_to_the_file_behind_standard_output_keeps_the_redirection(lamina, image):
    Path("log").write_bytes(b"earlier")
    with open("log", "ab") as log:
        lamina.run("read", *image.arguments, "--output", "/dev/stdout", stdout=log)
    assert_same(Path("log").read_bytes(), b"earlier" + lamina.contents(image))


def test_reader_that_goes_away_is_reported(lamina, image):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        refused(lamina, IO, "Broken pipe", "read", *image.arguments, stdout=pipe)


@pytest.mark.parametrize("name", ["out", "new"])
def test_full_disk_leaves_the_folder_as_it_was(lamina, image, name):
    os.mkdir("small")
    Path("small/out").write_bytes(b"precious")
    then_list = ["sh", "-c", '"$@"; status=$?; ls -A small; cat small/out; exit $status', "sh"]
    result = lamina.run("read", *image.arguments, "--output", f"small/{name}", status=IO,
                        wrapper=[*small_filesystem(lamina, "small", MIB // 2), *then_list])
    assert "No space" in result.stderr
    assert result.text == "out\nprecious"


def test_limit_on_file_size_is_reported(lamina):
    refused(lamina, IO, "too large", "read", *make_luks(size_bytes=8 * MIB).arguments,
            "--output", "out", wrapper=[require("prlimit"), f"--fsize={4 * MIB}"])


@pytest.mark.parametrize("columns, pattern", [
    (80, r"100% \[#+\] +1\.0 MiB +[\d.]+ \w+/s +0:00 left"),
    (50, r"100% +1\.0 MiB +[\d.]+ \w+/s +0:00 left")])
def test_progress_bar_fits_the_terminal(lamina, image, columns, pattern):
    with Terminal(lamina, "read", *image.arguments, "--output", "out", columns=columns) as terminal:
        assert terminal.wait() == 0
        terminal.expect("\n")
        last = terminal.shown.rstrip().rpartition("\r")[2]
    assert re.fullmatch(pattern, last) and len(last) < columns


def test_progress_of_a_pipe_is_shown_as_it_flows(lamina):
    image = make_raw(size_bytes=64 * MIB)
    with Terminal(lamina, "write", *image.arguments, stdin=subprocess.PIPE) as terminal:
        while "/s" not in terminal.shown:
            os.write(terminal.process.stdin.fileno(), bytes(4096))
            time.sleep(0.002)
        terminal.process.stdin.close()
        assert terminal.wait() == 0
        assert "%" not in terminal.shown


def test_write_takes_no_data_from_a_terminal(lamina, image):
    with Terminal(lamina, "write", *image.arguments) as terminal:
        assert terminal.wait() == USAGE
        assert "is a terminal" in terminal.shown


def test_read_to_a_descriptor_s_path_fills_that_descriptor(lamina, image):
    with open("out", "w+b") as out:
        lamina.run("read", *image.arguments, "--output", f"/dev/fd/{out.fileno()}",
                   pass_fds=[out.fileno()])
        assert_same(out.read(), lamina.contents(image))


def test_output_folder_that_is_closed_is_found_before_the_key_is_tried(lamina, image):
    image.key_file.write_text("wrong")
    Path("closed").mkdir(0o500)
    refused(lamina, DENIED, "closed/out", "read", *image.arguments, "--output", "closed/out")

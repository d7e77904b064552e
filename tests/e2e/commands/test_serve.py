"""`serve` as a process: its exports, its command, and how it ends."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import MIB, wire
from harness.contents import make_ext4
from harness.exports import require_fuse
from harness.faults import SyncSpy
from harness.images import make_luks, make_raw
from harness.refusal import IO, refused
from harness.terminal import Terminal
from harness.tools import TIME_LIMIT_SECONDS, assert_same, missing, noise, require, tool, wait_until

SIZE_BYTES = 65536


@pytest.fixture
def serve():
    return ["serve", *make_raw(size_bytes=SIZE_BYTES).arguments]


@pytest.fixture
def print_size():
    return f'{require("nbdinfo")} --size "$uri"'


def test_run_copies_a_volume_out(lamina):
    image = make_luks()
    result = lamina.run("serve", *image.arguments, "--run", f'{require("nbdcopy")} "$uri" plain')
    assert result.stderr == ""
    assert_same(Path("plain").read_bytes(), lamina.contents(image))


@pytest.mark.parametrize("command, status", [("exit 42", 42), ("kill -KILL $$", 137),
                                             ("./missing", 127)])
def test_run_gives_the_status_of_its_command(lamina, serve, command, status):
    lamina.run(*serve, "--run", command, status=status)


def test_status_survives_an_ignored_sigchld(lamina, serve):
    lamina.run(*serve, "--run", "exit 42", status=42,
               preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))


def test_failed_last_flush_overrides_the_status_of_the_command(lamina, sync_spy_library):
    image = make_raw(size_bytes=SIZE_BYTES)
    Path("data").write_bytes(noise(SIZE_BYTES))
    spy = SyncSpy(sync_spy_library, image)
    spy.fail_syncs()
    result = lamina.run("serve", *image.arguments, "--run", f'{require("nbdcopy")} data "$uri"',
                        env=spy.env, status=IO)
    assert "last flush failed" in result.stderr


def test_private_socket_is_private_and_is_removed(lamina, serve):
    result = lamina.run(*serve, "--run", 'stat -c %a "$(dirname "${uri#*=}")" "${uri#*=}"')
    assert result.text == "700\n600\n"
    assert os.listdir() == ["disk.raw"]


def test_private_socket_works_under_a_long_tmpdir(lamina, serve, print_size):
    folder = Path("x" * 120).absolute()
    folder.mkdir()
    assert lamina.run(*serve, "--run", print_size, env={"TMPDIR": str(folder)}).text == "65536\n"


def test_uri_is_data_and_not_shell_text(lamina, serve, print_size):
    result = lamina.run(*serve, "--socket", "a b'$(touch oops)&%41.sock", "--run", print_size,
                        env={"uri": "stale"})
    assert result.text == "65536\n"
    assert os.listdir() == ["disk.raw"]


def test_command_inherits_nothing_of_the_server(lamina):
    """Not a descriptor, a variable, a signal's handling or the guard against core dumps."""
    image = make_luks(header="header")
    show = ("ls /proc/$$/fd; ulimit -c; cat /proc/$$/coredump_filter; "
            "env | cut -d = -f 1 | grep -vx uri | sort; "
            "exec grep -E 'Sig(Blk|Ign)' /proc/self/status")
    direct = lamina.run(wrapper=["sh", "-c", show]).text
    assert lamina.run("serve", *image.arguments, "--run", show).text == direct


def test_no_other_thread_can_take_the_signal_that_the_command_has_ended(lamina):
    """It would discard the signal, and the server would wait for ever."""
    require_fuse(lamina)
    Path("folder").mkdir()
    masks = lamina.run("serve", make_ext4("disk"), "--mount-files", "folder", "--admin", "admin",
                       "--run", "ls folder >/dev/null && cd /proc/$PPID/task && "
                       "for id in *; do [ $id = $PPID ] || grep -s SigBlk $id/status; done; :")
    blocked = [int(line.split()[1], 16) for line in masks.text.splitlines()]
    assert len(blocked) >= 3 and all(mask >> signal.SIGCHLD - 1 & 1 for mask in blocked)


def test_server_leaves_no_core_dump(lamina, serve):
    with lamina.serve(*serve[1:]) as server:
        process = Path(f"/proc/{server.process.pid}")
        assert re.search(r"Max core file size +[01] ", (process / "limits").read_text())
        assert int((process / "coredump_filter").read_text(), 16) == 0


def test_several_exports_at_once_are_each_announced(lamina, serve):
    with lamina.popen(*serve, "--socket", "a", "--listen", "127.0.0.1:0", "--socket", "b",
                      stderr=subprocess.PIPE, text=True) as process:
        try:
            uris = {process.stderr.readline().rstrip().partition(" at ")[2] for _ in range(3)}
            assert [tool("nbdinfo", "--size", uri).stdout for uri in uris] == ["65536\n"] * 3
        finally:
            process.terminate()
    assert process.returncode == 0
    assert os.listdir() == ["disk.raw"]


def test_export_that_fails_takes_the_others_down_and_runs_nothing(lamina, serve):
    result = refused(lamina, None, "disk.raw", *serve, "--socket", "good", "--socket", "disk.raw",
                     "--run", "touch ran")
    assert result.status != 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_signal_stops_the_server_cleanly(lamina, serve, how):
    with lamina.serve(*serve[1:]) as server:
        assert server.stop(how) == 0
    assert os.listdir() == ["disk.raw"]


def test_hangup_is_ignored_under_nohup(lamina, serve):
    with lamina.serve(*serve[1:], wrapper=["nohup"], stdout=subprocess.DEVNULL) as server:
        server.process.send_signal(signal.SIGHUP)
        server.wait_until_idle(0.05)
        assert server.is_ready()


def signalled(lamina, serve, command):
    """Sends SIGTERM once the command has printed a line. Its output must then come to an end."""
    process = lamina.popen(*serve, "--run", command, stdout=subprocess.PIPE, text=True)
    process.stdout.readline()
    process.terminate()
    output, _ = process.communicate(timeout=TIME_LIMIT_SECONDS)
    assert os.listdir() == ["disk.raw"]
    return process.returncode, output


def test_signal_reaches_all_of_the_command(lamina, serve):
    assert signalled(lamina, serve, "{ echo; exec sleep 600; } | cat") == (128 + signal.SIGTERM, "")


def test_command_can_use_the_volume_while_it_stops(lamina, serve, print_size):
    command = f"trap '{print_size}; exit 9' TERM; echo; while :; do sleep 0.05; done"
    assert signalled(lamina, serve, command) == (9, "65536\n")


def test_command_that_will_not_stop_is_killed(lamina, serve):
    assert signalled(lamina, serve, "trap '' TERM; echo; sleep 600") == (128 + signal.SIGKILL, "")


def test_ctrl_c_is_left_to_the_command(lamina, serve, print_size):
    command = f"trap 'echo caught' INT; echo ready; until read line; do :; done; {print_size}"
    with Terminal(lamina, *serve, "--run", command) as terminal:
        terminal.expect("ready")
        terminal.type(b"\x03")
        terminal.answer("^C", b"go on")
        assert terminal.wait() == 0
        terminal.expect("65536")
        assert terminal.shown.count("caught") == 1


def test_nothing_writes_through_a_read_only_socket(lamina):
    image = make_raw()
    with lamina.serve(*image.arguments, "--client", "named", "--read-only-socket", "ro.sock") \
            as server, wire.connect(server) as writer:
        writer.do(wire.write(0, b"written"))
        server.address = "ro.sock"
        for name in "", "named":
            tool("nbdinfo", "--is", "read-only", f"nbd+unix:///{name}?socket=ro.sock")
        with wire.connect(server) as reader:
            for request in wire.write(0, b"changed"), wire.trim(0, MIB), wire.zero(0, MIB):
                assert reader.ask(request).error == wire.Error.EPERM
            assert reader.read(0, 7) == b"written"
        wait_until(lambda: "read-only at" in server.stderr, "the socket to be announced")
    assert not os.path.lexists("ro.sock")
    lamina.run("serve", *image.arguments, "--read-only-socket", "ro.sock", "--run",
               'test -z "$uri" && nbdinfo --is read-only "$read_only_uri"')


def test_first_process_of_a_container_reaps_orphans(lamina):
    container = [require("unshare"), "--map-current-user", "--pid", "--fork"]
    if lamina.run("--version", wrapper=container, status=None).status:
        missing("permission to make a user namespace")
    # A process that has ended can be signalled until it is reaped.
    script = "orphan=$(true & echo $!); while kill -0 $orphan; do sleep 0.01; done; exit 9"
    lamina.run("serve", *make_raw().arguments, "--run", script, wrapper=container, status=9)

    # Without --run. The server inherits a child, which stops it once an orphan has been reaped.
    script = "until [ -S s ]; do sleep 0.01; done; " + script.replace("exit 9", "kill 1")
    lamina.run("serve", *make_raw().arguments, "--socket", "s",
               wrapper=[*container, "sh", "-c", f'({script}) & exec "$@"', "sh"])

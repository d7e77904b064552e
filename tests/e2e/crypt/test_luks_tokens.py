"""Unlocking by systemd's tokens, with a TPM or a PKCS#11 token that each test makes."""

import contextlib
import os
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from harness import KIB, MIB, disks
from harness.images import PASSPHRASE, make_luks
from harness.luks import edit_metadata, slot_opened
from harness.refusal import DENIED, USAGE
from harness.terminal import Terminal
from harness.tools import assert_same, require, tool, wait_until

NO_SESSIONS, FLUSH_CONTEXT = 0x8001, 0x165
SESSIONS = [kind + number for kind in (0x02000000, 0x03000000) for number in range(3)]


class Tpm:
    def __init__(self, name):
        Path(name).mkdir()
        self._socket = f"{name}/socket"
        self._process = subprocess.Popen(
            [require("swtpm"), "socket", "--tpm2", "--tpmstate", f"dir={name}",
             "--server", f"type=unixio,path={self._socket}", "--pid", f"file={name}/pid",
             "--ctrl", f"type=unixio,path={self._socket}.ctrl",
             "--flags", "not-need-init,startup-clear"],
            stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(Path(name, "pid").exists, "swtpm to listen")

    def __call__(self):
        """Gives the environment that selects it.

        systemd leaves sessions behind. This clears them, as the kernel's resource manager would.
        """
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self._socket)
            for handle in SESSIONS:
                connection.sendall(struct.pack(">HIII", NO_SESSIONS, 14, FLUSH_CONTEXT, handle))
                assert connection.recv(10, socket.MSG_WAITALL)
        return {"SYSTEMD_TPM2_DEVICE": f"swtpm:path={self._socket}"}

    def close(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def tpm(lamina):
    with contextlib.closing(Tpm("tpm")) as started:
        yield started


def enrolled(tpm, pin=None):
    image = make_luks(size_bytes=MIB)
    tool("systemd-cryptenroll", image.path, f"--tpm2-device={tpm()['SYSTEMD_TPM2_DEVICE']}",
         "--tpm2-pcrs=", f"--tpm2-with-pin={'yes' if pin else 'no'}",
         env={**os.environ, "PASSWORD": PASSPHRASE.decode(), "NEWPIN": pin or ""})
    return image


def test_tpm_unlocks_when_no_key_is_given_or_piped_in(lamina, tpm):
    image = enrolled(tpm)
    assert "token 0: systemd-tpm2, keyslot 1\n" in lamina.run("key", "list", image.path).text
    lamina.run("write", image.path, input=b"data, and no key", env=tpm())
    expected = lamina.contents(image)
    assert expected.startswith(b"data, and no key")
    disk = disks.save(disks.gpt(image.path.read_bytes()))
    result = lamina.run("read", disk, "--volume", "partition=1", env=tpm())
    assert_same(result.stdout, expected)
    assert not result.stderr
    with Terminal(lamina, "key", "test", image.path, env=tpm()) as terminal:
        assert terminal.wait() == 0 and terminal.shown.strip() == "the key opens keyslot 1"
    Path("recovery").write_text(
        lamina.run("key", "add", image.path, "--recovery-key", env=tpm()).text.strip())
    assert slot_opened(image.path, "recovery") == 2

    lamina.run("read", image.path, input=b"wrong\n", env=tpm(), status=DENIED)
    lamina.run("read", image.path, "--key-file", image.path, env=tpm(), status=DENIED)
    lamina.run("read", image.path, "--key-slot", 0, env=tpm(), status=USAGE)
    lamina.run("read", image.path, "--disable-external-tokens", env=tpm(), status=USAGE)
    lamina.run("key", "remove", image.path, env=tpm(), status=USAGE)


def test_reencryption_carries_a_token_over_and_resumes_with_it(lamina, tpm):
    image = enrolled(tpm)
    expected = lamina.contents(image)
    lamina.run("reencrypt", *image.arguments, "--init-only", env=tpm())
    assert_same(lamina.run("read", image.path, env=tpm()).stdout, expected)
    lamina.run("reencrypt", image.path, "--resume-only", env=tpm())
    assert "keyslot 3" in lamina.run("key", "test", image.path, env=tpm()).text
    assert_same(lamina.contents(image), expected)


def test_pkcs11_token_unlocks_with_its_pin(lamina):
    image = make_luks(size_bytes=MIB)
    Path("tokens").mkdir()
    Path("conf").write_text(f"directories.tokendir = {Path('tokens').absolute()}\n")
    hsm = {"SOFTHSM2_CONF": str(Path("conf").absolute())}
    env = {**os.environ, **hsm, "GNUTLS_PIN": "1234", "PIN": "1234",
           "PASSWORD": PASSPHRASE.decode()}
    tool("softhsm2-util", "--init-token", "--free", "--label", "own", "--pin", 1234,
         "--so-pin", 5678, env=env)
    tool("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "private",
         "-out", "certificate", "-subj", "/CN=own")
    for load in ["--load-privkey=private"], ["--load-certificate=certificate", "--no-mark-private"]:
        tool("p11tool", "--login", "--write", *load, "--label=key", "--id=01", "pkcs11:token=own",
             env=env)
    tool("systemd-cryptenroll", image.path, "--pkcs11-token-uri=pkcs11:token=own;object=key",
         env=env)
    with Terminal(lamina, "key", "test", image.path, env=hsm) as terminal:
        terminal.answer("systemd-pkcs11 PIN", b"1234")
        assert terminal.wait() == 0 and "opens keyslot 1" in terminal.shown
    with Terminal(lamina, "key", "test", image.path, env=hsm) as terminal:
        terminal.answer("systemd-pkcs11 PIN", b"9999")
        terminal.expect("did not unlock it")
        terminal.answer("Enter passphrase", PASSPHRASE)
        assert terminal.wait() == 0 and "opens keyslot 0" in terminal.shown


def test_prompt_follows_tokens_whose_devices_are_absent(lamina):
    image = make_luks(size_bytes=4 * KIB)
    tokens = [{"type": "systemd-fido2", "fido2-credential": "AAAA", "fido2-salt": "AAAA",
               "fido2-rp": "io.systemd.cryptsetup", "fido2-clientPin-required": False},
              {"type": "systemd-pkcs11", "pkcs11-key": "AAAA",
               "pkcs11-uri": "pkcs11:token=absent"}]
    with edit_metadata(image.path) as metadata:
        metadata["tokens"] = {str(number): token | {"keyslots": ["0"]}
                              for number, token in enumerate(tokens)}
    with Terminal(lamina, "key", "test", image.path) as terminal:
        terminal.expect("token 0 (systemd-fido2) did not unlock it")
        terminal.expect("token 1 (systemd-pkcs11) did not unlock it")
        terminal.answer("Enter passphrase", PASSPHRASE)
        assert terminal.wait() == 0 and "keyslot 0" in terminal.shown
        assert "not valid" not in terminal.shown and "crashed" not in terminal.shown


def test_prompt_follows_a_token_of_another_tpm(lamina, tpm):
    image = enrolled(tpm)
    with contextlib.closing(Tpm("other")) as other, \
            Terminal(lamina, "key", "test", image.path, env=other()) as terminal:
        terminal.expect("token 0 (systemd-tpm2) did not unlock it")
        terminal.answer("Enter passphrase", PASSPHRASE)
        assert terminal.wait() == 0 and "keyslot 0" in terminal.shown


def test_pin_is_asked_for(lamina, tpm):
    image = enrolled(tpm, pin="1234")
    assert "PIN" in lamina.run("key", "test", image.path, env=tpm(), status=USAGE).stderr
    with Terminal(lamina, "key", "test", image.path, env=tpm()) as terminal:
        terminal.answer("PIN", b"1234")
        assert terminal.wait() == 0 and "keyslot 1" in terminal.shown


@pytest.mark.unsanitized
def test_header_chooses_no_plugin_module_or_program(lamina, tpm):
    image = make_luks(size_bytes=4 * KIB)
    tokens = [{"type": "ssh"}, {"type": "../systemd-tpm2"}, {"type": "clevis"},
              {"type": "systemd-tpm2"},
              *({"type": "systemd-pkcs11", "pkcs11-key": "AAAA", "pkcs11-uri": f"pkcs11:{rest}"}
                for rest in ("token=a?module-path=./a.so", "token=a;pin-source=|./a",
                             "token=\x1b[2J"))]
    with edit_metadata(image.path) as metadata:
        metadata["tokens"] = {str(number): token | {"keyslots": ["0"]}
                              for number, token in enumerate(tokens)}
    result = lamina.run("read", image.path, env=tpm(), status=USAGE, wrapper=[
        require("strace"), "-f", "-o", "trace", "-e", "trace=openat,execve,connect"])
    assert "fields are not valid" in result.stderr and result.stderr.count("no module") == 3
    trace = Path("trace").read_text()
    assert trace.count("libcryptsetup-token-") == trace.count("token-systemd-tpm2.so") == 1
    assert trace.count("execve(") == 1 and "connect(" not in trace


def test_malformed_token_does_not_stop_the_next(lamina, tpm):
    """systemd's plug-in aborts on an empty blob."""
    image = enrolled(tpm)
    with edit_metadata(image.path) as metadata:
        tokens = metadata["tokens"]
        tokens["0"], tokens["1"] = tokens["0"] | {"tpm2-blob": ""}, tokens["0"]
    result = lamina.run("key", "test", image.path, env=tpm())
    assert "keyslot 1" in result.text and "token 0 (systemd-tpm2) did not" in result.stderr

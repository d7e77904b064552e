"""NBD over TLS: who gets in, and that nothing is told or taken in the clear."""

import shutil
import ssl
import struct
from pathlib import Path

import pytest

from harness import MIB, wire
from harness.certificates import authority, make_certificate, make_certificates
from harness.images import SIZE_BYTES, make_luks, make_raw
from harness.tools import assert_same, noise, tool
from harness.wire import Answer, Option

pytestmark = pytest.mark.datapath

KEY = "00112233445566778899aabbccddeeff" * 2


def psk_file(text=f"alice:{KEY}\n", name="keys.psk"):
    Path(name).write_bytes(text.encode())
    return Path(name).absolute()


def psk_uri(server, user, file):
    return f"nbds+unix://{user}@/?socket={server.address}&tls-psk-file={file}"


def certificate_uri(server, folder):
    return "nbds://%s:%d" % server.address + f"?tls-certificates={folder}"


def gets_in(uri):
    return tool("nbdinfo", "--size", uri, status=None).stdout.strip() == str(SIZE_BYTES)


def secured_client(server, tls12_cipher=None):
    """Python's TLS is OpenSSL's: a second implementation, with other record sizes."""
    client = wire.Client(server)
    assert client.option(Option.STARTTLS)[0] == Answer.ACK
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations("pki/ca-cert.pem")
    if tls12_cipher:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(tls12_cipher)
    client.socket = context.wrap_socket(client.socket, server_hostname="127.0.0.1")
    return client


@pytest.mark.parametrize("kind", ["psk", "certificates"])
def test_the_uri_of_run_carries_data_both_ways(lamina, kind):
    image = make_luks(size_bytes=16 * MIB)
    Path("in").write_bytes(noise(16 * MIB))
    options = (["--tls-psk", psk_file(f"a b@c:{KEY}", "my keys&")] if kind == "psk" else
               ["--tls-certificates", make_certificates("pki"), "--listen", "127.0.0.1:0"])
    result = lamina.run("serve", *image.arguments, *options, "--run",
                        'echo "$uri" && nbdcopy in "$uri" && nbdcopy --request-size=4096 "$uri" '
                        'small && nbdcopy --request-size=8388608 "$uri" large')
    assert result.text.startswith("nbds")
    for copy in Path("small").read_bytes(), Path("large").read_bytes(), lamina.contents(image):
        assert_same(copy, Path("in").read_bytes())


def test_qemu_connects_with_a_key(lamina):
    image = make_raw()
    with lamina.serve(*image.arguments, "--tls-psk", psk_file(), tcp=True) as server:
        tool("qemu-io", "--object", "tls-creds-psk,id=t,endpoint=client,dir=.,username=alice",
             "-c", "write -P 7 1 1M", "--image-opts",
             "driver=nbd,tls-creds=t,host=%s,port=%d" % server.address)
    assert_same(image.path.read_bytes()[:MIB + 2], b"\0" + b"\7" * MIB + b"\0")


def test_only_a_listed_user_with_the_right_key_gets_in(lamina):
    keys = psk_file(f"alice:{KEY}\nbob:{KEY[::-1]}\n")
    with lamina.serve(*make_raw().arguments, "--tls-psk", keys) as server:
        assert gets_in(psk_uri(server, "bob", keys))
        assert not gets_in(psk_uri(server, "bob", psk_file(f"bob:{KEY}\n", "wrong")))
        assert not gets_in(psk_uri(server, "eve", psk_file(f"eve:{KEY}\n", "unknown")))
        assert not gets_in(server.uri)
        assert server.stop() == 0
        assert "TLS handshake failed" in server.stderr and KEY not in server.stderr


def test_a_key_file_may_be_untidy(lamina):
    untidy = psk_file(f"\ufeff# keys\r\n\r\n\f\xa0alice : {KEY.upper()}\xa0 \r\n\r\n", "untidy")
    with lamina.serve(*make_raw().arguments, "--tls-psk", untidy) as server:
        assert gets_in(psk_uri(server, "alice", psk_file()))


@pytest.mark.parametrize("text", [f"alice:{KEY}  \n", f"alice:{KEY}\r\n", f"\ufeffalice:{KEY}",
                                  f"# keys\n\n alice : {KEY.upper()}\t\n"],
                         ids=["spaces", "crlf", "mark", "all"])
def test_an_untidy_key_file_serves_the_clients_too(lamina, text):
    untidy = psk_file(text)
    result = lamina.run("serve", *make_raw().arguments, "--tls-psk", untidy,
                        "--run", 'nbdinfo --size "$uri"')
    assert int(result.text) == SIZE_BYTES
    assert not list(Path().glob("lamina-*"))
    with lamina.serve(*make_raw().arguments, "--tls-psk", untidy) as server:
        result = lamina.run("read", psk_uri(server, "alice", untidy), "--stack", "raw")
        assert len(result.stdout) == SIZE_BYTES


def test_a_key_file_in_utf16_is_refused_for_that(lamina):
    Path("keys").write_text(f"alice:{KEY}\r\n", "utf-16")
    assert "UTF-16" in lamina.run("serve", *make_raw().arguments, "--tls-psk", "keys",
                                  "--run", "true", status=1).stderr


@pytest.mark.parametrize("text, words", [
    ("", "no key"), (f"\n{KEY}", "line 2"), (f"a:{KEY}0", "line 1"), (f"a:{KEY}x", "hex"),
    (f"a:{KEY}\na:{KEY}", "earlier line"), ("a:" + "0" * 5000, "line 1"),
    (f"\v:{KEY}", "USER:KEY")],
    ids=["empty", "no user", "odd", "not hex", "twice", "long", "blank user"])
def test_a_bad_key_file_is_refused_without_showing_a_key(lamina, text, words):
    result = lamina.run("serve", *make_raw().arguments, "--tls-psk", psk_file(text),
                        "--run", "true", status=1)
    assert words in result.stderr and KEY not in result.stderr


def test_only_a_client_that_the_authority_vouches_for_gets_in(lamina):
    ours, foreign = make_certificates("pki"), make_certificates("foreign")
    shutil.copy(ours / "ca-cert.pem", foreign)
    Path("anonymous").mkdir()
    shutil.copy(ours / "ca-cert.pem", "anonymous")
    arguments = [*make_raw().arguments, "--tls-certificates", ours]
    with lamina.serve(*arguments, tcp=True) as server:
        assert gets_in(certificate_uri(server, ours))
        assert not gets_in(certificate_uri(server, foreign))
        assert not gets_in(certificate_uri(server, "anonymous"))
    with lamina.serve(*arguments, "--tls-any-client", tcp=True) as server:
        assert gets_in(certificate_uri(server, "anonymous"))


def test_a_revoked_client_stays_out(lamina):
    pki = make_certificates("pki")
    clients = shutil.copytree(pki, "clients")
    Path("template").write_text("crl_next_update = 2\ncrl_number = 1\n")
    tool("certtool", "--generate-crl", *authority(pki), "--template", "template",
         "--load-certificate", pki / "client-cert.pem", "--outfile", pki / "ca-crl.pem")
    with lamina.serve(*make_raw().arguments, "--tls-certificates", pki, tcp=True) as server:
        assert not gets_in(certificate_uri(server, clients))


def test_a_broken_link_is_not_taken_for_an_empty_list_of_revoked_clients(lamina):
    pki = make_certificates("pki")
    (pki / "ca-crl.pem").symlink_to("moved")
    result = lamina.run("serve", *make_raw().arguments, "--tls-certificates", pki,
                        "--run", "true", status=4)
    assert "ca-crl.pem" in result.stderr


@pytest.mark.parametrize("name", ["server-cert.pem", "server-key.pem", "ca-cert.pem"])
@pytest.mark.parametrize("fault", ["missing", "garbage"])
def test_an_unusable_certificate_file_is_named(lamina, name, fault):
    pki = make_certificates("pki")
    (pki / name).unlink()
    if fault == "garbage":
        (pki / name).write_text("garbage")
    result = lamina.run("serve", *make_raw().arguments, "--tls-certificates", pki,
                        "--run", "true", status=4)
    assert name in result.stderr


def test_keys_are_exchanged_only_with_forward_secrecy(lamina):
    pki = make_certificates("pki")
    make_certificate(pki, "server", ["ip_address = 127.0.0.1", "signing_key", "encryption_key"],
                     "--generate-certificate", *authority(pki), key_type="rsa")
    with lamina.serve(*make_raw().arguments, "--tls-certificates", pki,
                      "--tls-any-client") as server:
        with secured_client(server, "ECDHE-RSA-AES128-GCM-SHA256") as client:
            assert client.option(Option.GO, wire.export_query())[0] == Answer.ACK
        with pytest.raises(ssl.SSLError):
            secured_client(server, "AES128-GCM-SHA256")


def test_nothing_is_told_before_tls(lamina):
    with lamina.serve(*make_raw().arguments, "--tls-psk", psk_file()) as server, \
            wire.Client(server) as client:
        for option in Option.LIST, Option.STRUCTURED_REPLY, Option.INFO, Option.GO:
            assert client.option(option, wire.export_query())[0] == Answer.ERR_TLS_REQD
        client.send_option(Option.EXPORT_NAME)
        assert client.is_closed()


def test_an_option_slipped_in_before_the_handshake_ends_the_connection(lamina):
    with lamina.serve(*make_raw().arguments, "--tls-psk", psk_file()) as server, \
            wire.Client(server) as client:
        client.socket.sendall(b"".join(b"IHAVEOPT" + struct.pack(">II", option, 0)
                                       for option in (Option.STARTTLS, Option.EXPORT_NAME)))
        client.take(20)
        assert client.is_closed()


def test_replies_survive_a_client_that_is_slow_to_read(lamina):
    image = make_raw()
    image.path.write_bytes(noise(SIZE_BYTES))
    with lamina.serve(*image.arguments, "--tls-certificates", make_certificates("pki"),
                      "--tls-any-client") as server, secured_client(server) as client:
        assert client.option(Option.STARTTLS)[0] == Answer.ERR_INVALID
        assert client.option(Option.GO, wire.export_query())[0] == Answer.ACK
        for cookie in range(4):
            client.socket.sendall(struct.pack(">IHHQQI", wire.REQUEST_MAGIC, 0, wire.Command.READ,
                                              cookie, cookie, SIZE_BYTES - cookie))
        server.wait_until_idle(0.05)
        for _ in range(4):
            _, error, cookie = client.unpack(">IIQ")
            assert error == 0
            assert_same(client.take(SIZE_BYTES - cookie), noise(SIZE_BYTES)[cookie:])

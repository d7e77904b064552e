"""Root hashes signed as the kernel and systemd want them."""

from pathlib import Path

import pytest

from harness.tools import tool
from harness.verity import make_signer, make_verified

pytestmark = pytest.mark.untrusted


def sign(text, name, options="-nocerts -noattr -outform der"):
    tool("openssl", "smime", "-sign", "-binary", "-inkey", f"{name}.key", "-signer", f"{name}.pem",
         "-out", "signature", *options.split(), input=text)


def read(lamina, image, certificate, status=0):
    result = lamina.run("read", *image.without_root, "--root-hash", image.root.upper(),
                        "--root-hash-signature", "signature",
                        "--root-hash-certificate", certificate, status=status)
    assert result.stdout == (b"" if status else image.contents)
    return result.stderr


@pytest.fixture
def image():
    make_signer("vendor")
    return make_verified(blocks=2)


@pytest.mark.parametrize("key, options", [
    ("rsa:2048", "-nocerts -noattr -outform der"), ("ecdsa", "-outform pem")])
def test_good_signature_is_accepted(lamina, image, key, options):
    make_signer("signer", key=key)
    sign(image.root, "signer", options)
    read(lamina, image, "signer.pem")


def test_certificates_may_be_der_or_a_bundle_with_crlf(lamina, image):
    make_signer("other")
    sign(image.root, "vendor")
    tool("openssl", "x509", "-in", "vendor.pem", "-outform", "der", "-out", "vendor.der")
    read(lamina, image, "vendor.der")
    Path("bundle").write_text(Path("other.pem").read_text() + Path("vendor.pem").read_text(),
                              newline="\r\n")
    read(lamina, image, "bundle")


def test_signer_may_be_issued_by_the_certificate(lamina, image):
    make_signer("builder", "-CA", "vendor.pem", "-CAkey", "vendor.key")
    sign(image.root, "builder", "-noattr -outform der")
    read(lamina, image, "vendor.pem")


@pytest.mark.parametrize("options", ["-nocerts -noattr", "", "-nodetach", "-nodetach -noattr"])
def test_signature_of_another_hash_is_refused(lamina, image, options):
    sign("0" * 64, "vendor", f"{options} -outform der")
    assert "not a signature" in read(lamina, image, "vendor.pem", status=6)


def test_signer_of_the_same_name_who_brings_a_certificate_is_refused(lamina, image):
    Path("vendor.pem").rename("trusted.pem")
    make_signer("vendor")
    sign(image.root, "vendor", "-outform der")
    assert "not a signature" in read(lamina, image, "trusted.pem", status=6)


def test_gnutls_is_not_loaded_at_every_start(program):
    assert "gnutls" not in tool("readelf", "--dynamic", program).stdout


def test_files_of_the_wrong_kind_are_named(lamina, image):
    Path("signature").write_bytes(b"")
    assert "not a PKCS#7 signature" in read(lamina, image, "vendor.pem", status=6)
    assert "no X.509 certificate" in read(lamina, image, "vendor.key", status=4)


@pytest.mark.parametrize("option", ["--root-hash-signature", "--root-hash-certificate"])
def test_signature_and_certificate_go_together(lamina, image, option):
    result = lamina.run("read", *image.arguments, option, "vendor.pem", status=1)
    assert "give both" in result.stderr

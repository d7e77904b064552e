"""Opening images of Android Verified Boot, and whom they are taken from."""

import hashlib
import json
import struct
from pathlib import Path

import pytest

from harness import disks
from harness.android import (BLOCK, chain_descriptor, descriptor, hash_descriptor, hashtree,
                             pack_super, sealed, signer, vbmeta, with_footer)
from harness.cases import cases
from harness.contents import make_ext4
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE
from harness.tools import assert_same, noise, tool
from harness.verity import flip

DATA = noise(130 * BLOCK)
TREE, DESCRIBED = hashtree("system", DATA)
VBMETA_OFFSET = len(DATA) + len(TREE)
KEY = "--avb-key", "vendor.avbpubkey"


def put(name, contents):
    Path(name).write_bytes(contents)
    Path(name).chmod(0o666)
    return name


def reads(lamina, *arguments, expected=DATA):
    assert_same(lamina.run("read", *arguments).stdout, expected)


def refused(lamina, cause, *arguments, status=DAMAGED):
    result = lamina.run("read", *arguments, status=status)
    assert cause in result.stderr and not result.stdout


def report(lamina, command, *arguments, status=0):
    return json.loads(lamina.run(command, *arguments, "--json", status=status).stdout)


@pytest.mark.parametrize("case", cases("verified", lambda case: case.name.startswith("avb-")))
def test_reference_images(lamina, case):
    result = lamina.run("read", case.unpack(case.image), *case.unpack_options(),
                        status=DAMAGED if case.expect == "ioerror" else 0)
    assert case.expect in ("ioerror", f"sha256:{hashlib.sha256(result.stdout).hexdigest()}")


@pytest.mark.parametrize("hash, blocks", [("sha1", 130), ("sha512", 130), ("sha256", 1)])
def test_a_tree_is_found_by_its_footer(lamina, hash, blocks):
    data = DATA[:blocks * BLOCK]
    tree, described = hashtree("system", data, hash)
    unknown = descriptor(0, b"a property")
    reads(lamina, put("image", with_footer(data, tree, vbmeta(unknown, described))), expected=data)
    lamina.run("write", "image", input=b"x", status=DENIED)
    flip("image", len(data) - 1)
    lamina.run("read", "image", status=DAMAGED)


def test_a_phone_has_old_data_where_the_image_had_zeros(lamina):
    """Flashing skips those blocks, and Android opens every tree with ignore_zero_blocks."""
    data = DATA[:BLOCK] + bytes(BLOCK) + DATA[2 * BLOCK:]
    put("image", DATA + sealed("system", data, key=signer("vendor"))[len(DATA):])
    reads(lamina, "image", *KEY, expected=data)
    assert report(lamina, "check", "image", *KEY)["verified"]
    assert "ignore_zero_blocks" in lamina.run("table", "image").text


def test_a_disk_has_a_footer_of_its_own_or_its_last_partition_has(lamina):
    disk = disks.gpt(DATA)
    reads(lamina, put("image", sealed("system", disk)), expected=disk)
    reads(lamina, "image", "--volume", "partition=1")
    flip("image", disk.index(DATA))
    lamina.run("read", "image", "--volume", "partition=1", status=DAMAGED)
    lamina.run("check", "image", status=DAMAGED)

    inner = sealed("system", DATA)
    entry = struct.pack("<4xB3xII", 0x83, 8, len(inner) // 512)
    put("image", (bytes(446) + entry.ljust(64, b"\0") + b"\x55\xaa").ljust(BLOCK, b"\0") + inner)
    reads(lamina, "image", "--volume", "partition=1")


@pytest.mark.parametrize("hash", ["sha256", "sha512"])
def test_the_key_can_be_in_any_form(lamina, hash):
    put("image", sealed("system", DATA, key=signer("vendor"), hash=hash))
    tool("openssl", "req", "-new", "-x509", "-key", "vendor.key", "-subj", "/CN=x", "-out", "cert")
    put("windows", b"\xef\xbb\xbf" + Path("vendor.pem").read_bytes().replace(b"\n", b"\r\n"))
    for key in "vendor.avbpubkey", "vendor.pem", "vendor.key", "cert", "windows":
        reads(lamina, "image", "--avb-key", key)
    refused(lamina, "no key", "image", "--avb-key", put("empty", b""), status=USAGE)


def test_a_key_refuses_all_that_it_has_not_signed(lamina):
    vendor = signer("vendor")
    forged = sealed("system", DATA, key=signer("other")).replace(signer("other").public,
                                                                 vendor.public)
    signed = sealed("system", DATA, key=vendor)
    at = VBMETA_OFFSET + 300
    for cause, image in [("no AVB footer", DATA), ("no signature", sealed("system", DATA)),
                         ("another key", sealed("system", DATA, key=signer("other"))),
                         ("broken", forged), ("broken", signed[:at] + bytes(8) + signed[at + 8:]),
                         ("verification off", sealed("system", DATA, key=vendor, flags=1)),
                         ("verification off", sealed("system", DATA, key=vendor, flags=2))]:
        refused(lamina, cause, put("image", image), *KEY)
        for command in "check", "info":
            lamina.run(command, "image", *KEY, status=DAMAGED)


def test_check_and_info_say_who_vouches(lamina):
    vendor = signer("vendor")
    put("image", sealed("system", DATA, key=vendor, rollback_index=77))
    fingerprint = hashlib.sha256(vendor.public).hexdigest()
    for command in "check", "info":
        text = lamina.run(command, "image").text
        assert "nobody vouches" in text and fingerprint in text and "77" in text
        assert "nobody" not in lamina.run(command, "image", *KEY).text
    checked = report(lamina, "check", "image", *KEY)
    for item in checked["signatures"] + report(lamina, "info", "image", *KEY)["layers"]:
        assert (item["vouched"], item["rollback_index"], item["signer_sha1"]) == (
            True, 77, hashlib.sha1(vendor.public).hexdigest())
    assert checked["verified"] and len(checked["signatures"]) == 1


def test_without_a_key_a_changed_vbmeta_is_told_and_the_data_still_verified(lamina):
    """As fastboot's --disable-verity leaves it."""
    image = bytearray(sealed("system", DATA, key=signer("vendor")))
    image[VBMETA_OFFSET + 123] = 1
    assert "broken signature" in lamina.run("read", put("image", image)).stderr
    checked = report(lamina, "check", "image", status=DAMAGED)
    assert [finding["part"] for finding in checked["findings"]] == ["signature"]
    [item] = checked["signatures"]
    assert item["turns_verification_off"] and item["signer_sha256"] is None
    flip("image", 5)
    lamina.run("read", "image", status=DAMAGED)


def test_one_hash_covers_a_boot_image(lamina):
    data = DATA[:100001] + bytes(1 << 20) + b"end"
    put("boot.img", with_footer(data, b"", vbmeta(hash_descriptor("boot", data),
                                                  key=signer("vendor"))))
    reads(lamina, "boot.img", *KEY, expected=data)
    assert report(lamina, "check", "boot.img")["verified"]
    assert "no table" in lamina.run("table", "boot.img", status=UNSUPPORTED).stderr
    flip("boot.img", len(data) - 1)
    refused(lamina, "does not match", "boot.img")
    [finding] = report(lamina, "check", "boot.img", status=DAMAGED)["findings"]
    assert (finding["part"], finding["length_bytes"]) == ("data", len(data))


def test_a_vbmeta_file_overrides_the_footer(lamina):
    vendor, changed = signer("vendor"), noise(len(DATA), 1)
    with_file = "--vbmeta", put("vbmeta.img", vbmeta(DESCRIBED, key=vendor)), *KEY
    reads(lamina, put("image", sealed("system", DATA)), *with_file)
    reads(lamina, put("system.img", DATA + TREE), *with_file)
    reads(lamina, put("bare", DATA + TREE), *with_file, "--avb-partition", "system")
    refused(lamina, "no --vbmeta describes", "bare", *with_file)
    # Another build that the same key has signed.
    refused(lamina, "root hash does not match", put("image", sealed("system", changed, key=vendor)),
            *with_file)
    refused(lamina, "no --vbmeta describes", put("image", sealed("odm", DATA, key=vendor)),
            *with_file)
    put("second.img", vbmeta(hashtree("system", changed)[1], key=vendor))
    refused(lamina, "differently", "system.img", *with_file, "--vbmeta", "second.img")


def test_chains_lead_from_the_key_to_a_footer_or_a_further_vbmeta(lamina):
    vendor, other, third = signer("vendor"), signer("other"), signer("third")
    top = "--vbmeta", "top.img", *KEY
    put("top.img", vbmeta(chain_descriptor("system", other), key=vendor))
    reads(lamina, put("image", sealed("system", DATA, key=other)), *top)
    refused(lamina, "another key", put("image", sealed("system", DATA, key=vendor)), *top)
    refused(lamina, "no signature", put("image", sealed("system", DATA)), *top)

    put("top.img", vbmeta(chain_descriptor("vbmeta_system", other), key=vendor))
    refused(lamina, "--vbmeta of vbmeta_system", "image", *top)
    reads(lamina, "image", "--vbmeta", put("further.img", vbmeta(DESCRIBED, key=other)), *top)
    refused(lamina, "another key", "image", "--vbmeta", "further.img", *KEY)
    # A chain has one link.
    put("further.img", vbmeta(chain_descriptor("system", third), key=other))
    refused(lamina, "no --vbmeta describes", put("image", sealed("system", DATA, key=third)),
            "--vbmeta", "further.img", *top)
    put("top.img", vbmeta(chain_descriptor("system", third), key=vendor, flags=2))
    refused(lamina, "verification off", "image", *top)


def make_phone(**changes):
    """A sparse super.img, with EROFS as system_a and ext4 as vendor_a."""
    Path("tree/etc").mkdir(parents=True)
    Path("tree/etc/file").write_bytes(DATA[:5 * BLOCK])
    tool("mkfs.erofs", "-zlz4", "erofs", "tree")
    tool("mke2fs", "-q", "-t", "ext4", "-b", BLOCK, "-L", "vendor", "-d", "tree", "ext4", "1M")
    images = {f"{name}_a": sealed(name, Path(path).read_bytes(), key=signer("vendor"))
              for name, path in (("system", "erofs"), ("vendor", "ext4"))}
    for name, change in changes.items():
        images[name] = change(images)
    tool("img2simg", pack_super("raw.img", images), "super.img")


def test_files_come_out_of_a_sparse_super_image_in_one_command(lamina):
    make_phone()
    for name, key in ("super=system_a", []), ("super=vendor_a", KEY), ("LABEL=vendor", KEY):
        lamina.run("extract", "super.img", "--volume", name, *key, "--output", name)
        assert_same(Path(name, "etc/file").read_bytes(), DATA[:5 * BLOCK])
    assert "sparse,super=system_a,avb" in [
        volume["stack"] for volume in report(lamina, "scan", "super.img")["volumes"]]
    # A pipe can be read only once, and there are two footers.
    checked = json.loads(lamina.run("check", "super.img", "--avb-key", "/dev/stdin", "--json",
                                    input=signer("vendor").public,
                                    wrapper=["sh", "-c", 'cat | "$@"', "sh"]).stdout)
    assert [item["vouched"] for item in checked["signatures"]] == [True, True]


def test_a_changed_file_does_not_come_out(lamina):
    make_phone(system_a=lambda images: images["system_a"].replace(DATA[100:116], bytes(16)))
    arguments = "read", "super.img", "--path", "/etc/file"
    assert not lamina.run(*arguments, "--volume", "super=system_a", status=DAMAGED).stdout
    assert bytes(16) in lamina.run(*arguments, "--stack", "sparse,super=system_a").stdout


@pytest.mark.parametrize("cause, change", [
    ("footer", lambda images: images["vendor_a"][:-BLOCK]),
    ("not 'vendor'", lambda images: sealed("odm", images["vendor_a"][:1 << 20],
                                           key=signer("vendor")))], ids=["stripped", "swapped"])
def test_a_key_is_never_passed_over_for_a_volume_that_is_found(lamina, cause, change):
    make_phone(vendor_a=change)
    for name in "super=vendor_a", "LABEL=vendor":
        lamina.run("ls", "super.img", "--volume", name)
        for command in "ls", "read", "check":
            assert cause in lamina.run(command, "super.img", "--volume", name, *KEY,
                                       status=DAMAGED).stderr
    [finding] = report(lamina, "check", "super.img", *KEY, status=DAMAGED)["findings"]
    assert cause in finding["message"] and "vendor_a" in finding["message"]


def test_a_key_is_not_passed_over_for_a_bare_file_system(lamina):
    signer("vendor")
    assert "no AVB footer" in lamina.run("ls", make_ext4("fs"), *KEY, status=DAMAGED).stderr
    assert "--avb-key" in lamina.run("ls", "fs", "--stack", "raw", *KEY, status=USAGE).stderr


@pytest.mark.parametrize("option, value, status, cause", [
    ("--vbmeta", "vbmeta.img", DAMAGED, "no --vbmeta describes"),
    ("--avb-partition", "system", UNSUPPORTED, "no AVB footer"),
    ("--root-hash", "0" * 64, UNSUPPORTED, "no verity superblock"),
    ("--root-hash-signature", "signature", UNSUPPORTED, "no verity superblock"),
    ("--signature-partition", 1, UNSUPPORTED, "no verity superblock")])
def test_no_request_to_verify_is_dropped_where_the_footer_was_cut_off(lamina, option, value, status,
                                                                      cause):
    make_phone(vendor_a=lambda images: images["vendor_a"][:-BLOCK])
    put("vbmeta.img", vbmeta(chain_descriptor("vendor", signer("vendor"))))
    for command in "ls", "info", "check":
        assert cause in lamina.run(command, "super.img", "--volume", "LABEL=vendor", option, value,
                                   status=status).stderr


def test_check_says_that_an_image_with_no_footer_is_not_verified(lamina):
    make_phone(vendor_a=lambda images: images["vendor_a"][:-BLOCK])
    checked = report(lamina, "check", "super.img")
    assert not checked["verified"]
    assert [item["partition"] for item in checked["signatures"]] == ["system"]
    assert "no checksums" in lamina.run("check", "super.img", "--volume", "super=vendor_a").text
    assert "no AVB footer" in lamina.run("check", "super.img", "--stack",
                                         "sparse,super=vendor_a,avb", status=UNSUPPORTED).stderr


def test_the_footer_of_a_file_inside_is_not_the_file_systems(lamina):
    put("fs", Path(make_ext4("fs")).read_bytes() + sealed("system", DATA))
    assert "lost+found" in lamina.run("ls", "fs").text


def test_a_lost_vbmeta_does_not_turn_verification_off(lamina):
    image = sealed("system", Path(make_ext4("fs", BLOCK)).read_bytes())
    put("image", image.replace(b"AVB0", bytes(4)))
    for command in "ls", "check":
        assert "header is missing" in lamina.run(command, "image", status=DAMAGED).stderr
    assert "lost+found" in lamina.run("ls", "image", "--stack", "raw").text


def test_verity_still_opens_the_tree_by_hand(lamina):
    data = Path(make_ext4("fs", BLOCK)).read_bytes()
    [layer] = report(lamina, "info", put("image", sealed("system", data)))["layers"]
    options = ["--no-superblock", "--salt", layer["salt"], "--root-hash", layer["root_hash"],
               "--hash-offset", layer["tree_offset_bytes"]]
    reads(lamina, "image", *options, expected=data)
    assert "lost+found" in lamina.run("ls", "image", *options).text


@pytest.mark.untrusted
@pytest.mark.parametrize("offset, value, status, cause", [
    (-40, b"\xff", DAMAGED, "footer"), (-57, b"\2", UNSUPPORTED, "version 2"),
    (0, b"x", DAMAGED, "header"), (11, b"\x09", UNSUPPORTED, "AVB 1.9"),
    (20, b"\xff", DAMAGED, "lengths"), (31, b"\7", DAMAGED, "algorithm"),
    (256 + 8, b"\xff", DAMAGED, "descriptor"), (256 + 24, b"\1", DAMAGED, "too small"),
    (256 + 36, bytes(8), UNSUPPORTED, "left out"), (256 + 44, bytes(4), DAMAGED, "blocks"),
    (256 + 71, b"\1", DAMAGED, "FEC"), (256 + 72, b"x", UNSUPPORTED, "xha256"),
    (256 + 104, b"\xff", DAMAGED, "fields"), (256 + 115, b"\0", UNSUPPORTED, "persistent")])
def test_bad_metadata_names_its_fault(lamina, offset, value, status, cause):
    image = bytearray(sealed("system", DATA))
    offset += VBMETA_OFFSET if offset >= 0 else 0
    image[offset:offset + len(value)] = value
    refused(lamina, cause, put("image", image), "--stack", "avb", status=status)

"""Data, tree and signature in partitions, as the Discoverable Partitions Specification has them."""

import base64
import hashlib
import json
import lzma
import ssl
import uuid
from pathlib import Path

import pytest

from harness import KIB, MIB
from harness.cases import cases
from harness.disks import ext4, luks, scan
from harness.faults import power_cuts
from harness.images import Image
from harness.refusal import DAMAGED, DENIED, IO, USAGE
from harness.tools import assert_same, noise, patch, require, sha256, tool
from harness.verity import BLOCK, findings, flip, make_signer, veritysetup_format

ROOT, TREE, SIGNATURE = ("4f68bce3-e8cd-4db1-96e7-fbcaf984b709",
                         "2c7357ed-ebd2-46d9-aec1-23d437ec2bf5",
                         "41092b05-9fc8-4523-994f-2def0408b176")
USR, USR_TREE = "b0e01050-ee5f-4390-949a-9101b17104e9", "6e11a4e7-fbca-4ded-b9e9-e1a512bb664e"
OTHER = "0fc63daf-8483-4772-8e79-3d69d8477de4"
DATA = noise(MIB)
SIGN = ["--signing-key", "vendor.key", "--root-hash-certificate", "vendor.pem"]
TRUST = SIGN[2:]


def lay_out(*types, contents=DATA):
    """Partition N has 1 MiB from N MiB on, and is called partN. The first has the contents."""
    Path("disk").write_bytes(bytes(MIB) + contents + bytes(len(types) * MIB))
    tool("sfdisk", "--quiet", "--wipe=never", "--wipe-partitions=never", "disk",
         input="label: gpt\n" + "".join(f"start={n}MiB, size=1MiB, type={kind}, name=part{n}\n"
                                        for n, kind in enumerate(types, 1)))


def partition(number):
    return Path("disk").read_bytes()[number * MIB:(number + 1) * MIB]


def uuids(disk="disk"):
    table = json.loads(tool("sfdisk", "--json", disk).stdout)["partitiontable"]
    return [uuid.UUID(entry["uuid"]).hex for entry in table["partitions"]]


def sealing(data=1, tree=2):
    return ["create", "disk", "--stack", f"partition={data},verity", "--hash-partition", tree]


def seal(lamina, *options, **numbers):
    return lamina.run(*sealing(**numbers), *options).text.strip()


def read(lamina, *options, status=0, contents=DATA, disk="disk"):
    result = lamina.run("read", disk, *options, status=status)
    if not status:
        assert_same(result.stdout, contents)
    return result.stderr


@pytest.mark.parametrize("case", cases("verified", lambda case: case.name.startswith("dps-")))
def test_reference(lamina, case):
    result = lamina.run("read", case.unpack(case.image), *case.unpack_options(),
                        status=DAMAGED if case.expect == "ioerror" else 0)
    assert case.expect in ("ioerror", f"sha256:{hashlib.sha256(result.stdout).hexdigest()}")


def test_scan_has_systemds_names_for_types(lamina):
    rows = [line.split() for line in tool("systemd-id128", "show").stdout.splitlines()[1:]]
    names = {}
    for name, kind in rows:
        names.setdefault(str(uuid.UUID(kind)), set()).add(name)
    unknown = str(uuid.UUID(int=7))
    Path("disk").write_bytes(bytes(2 * MIB))
    tool("sfdisk", "--quiet", "disk", input="label: gpt\ntable-length: 256\n" + "".join(
        f"start={2048 + n}, size=1, type={kind}\n" for n, kind in enumerate([unknown, *names])))
    found = [volume["partition_type"] for volume in scan(lamina, "disk").values()]
    assert found[:2] == [None, unknown] and len(found) > 100
    assert [name for name, known in zip(found[2:], names.values()) if name not in known] == []


@pytest.mark.parametrize("hash_name", ["sha256", "sha512", "sha1"])
def test_new_pair_is_found_in_every_way(lamina, hash_name):
    lay_out(ROOT, TREE, OTHER)
    untouched = uuids()[2]
    root = seal(lamina, "--hash", hash_name)
    assert uuids() == [root[:32], root[-32:], untouched]
    assert "No errors detected" in tool("sfdisk", "--verify", "disk").stdout
    Path("data").write_bytes(DATA)
    Path("tree").write_bytes(partition(2))
    tool("veritysetup", "verify", "data", "tree", root)

    ways = [["--root-hash", root], ["--volume", "partition=1"], ["--volume", "PARTLABEL=part1"],
            ["--volume", "partition=1,verity", "--root-hash", root],
            ["--stack", "partition=1,verity"], ["--hash-partition", 2],
            ["--stack", "partition=1,verity", "--hash-partition", 2, "--root-hash", root]]
    for way in ways:
        read(lamina, *way)
    patch("disk", 512, bytes(512))
    assert "backup" in read(lamina, "--root-hash", root)
    flip("disk", MIB + 5 * BLOCK)
    for way in ways:
        read(lamina, *way, status=DAMAGED)


def test_scan_and_check_see_one_volume(lamina):
    lay_out(ROOT, TREE, SIGNATURE, contents=ext4("root"))
    make_signer("vendor")
    seal(lamina, "--signature-partition", 3, *SIGN, "--data-block-size", 1024)
    volumes = scan(lamina, "disk")
    assert [(name, volume["partition_type"], volume["verifies"], volume["problem"])
            for name, volume in volumes.items()][1:] == [
        ("partition=1", "root-x86-64", None, None),
        ("partition=2", "root-x86-64-verity", "partition=1", None),
        ("partition=3", "root-x86-64-verity-sig", "partition=1", None),
        ("partition=1,verity", None, None, None)]
    inner = volumes["partition=1,verity"]
    assert not inner["writable"]
    read(lamina, "--stack", inner["stack"], contents=partition(1))
    report = json.loads(lamina.run("check", "disk", "--json").text)
    assert (report["status"], report["skipped"]) == ("clean", [])
    flip("disk", 2 * MIB - 1)
    assert "verity" in lamina.run("check", "disk", status=DAMAGED).text


def test_files_and_containers(lamina):
    lay_out(ROOT, TREE, OTHER, contents=ext4("root"))
    patch("disk", 3 * MIB, ext4("other"))
    root = seal(lamina)
    Path("disk.xz").write_bytes(lzma.compress(Path("disk").read_bytes(), preset=0))
    tool("qemu-img", "convert", "-f", "raw", "-O", "qcow2", "disk", "disk.qcow2")
    for disk in ["disk", "disk.xz", "disk.qcow2"]:
        assert "lost+found" in lamina.run("ls", disk, "--root-hash", root).text
    assert "lost+found" in lamina.run("ls", "disk", "--volume", "LABEL=root").text
    result = lamina.run("read", "disk", "--root-hash-file", "/dev/stdin", input=root.encode(),
                        wrapper=["sh", "-c", 'cat | "$@"', "sh"])
    assert_same(result.stdout, partition(1))
    for name in [[], ["--volume", "LABEL=root"], ["--volume", "LABEL=other"]]:
        assert lamina.run("ls", "disk", *name, "--root-hash", "0" * 64, status=None).status


def test_luks_inside_a_pair_opens(lamina):
    volume = luks(lamina, DATA[:64 * KIB])
    Path("disk").write_bytes(bytes(MIB) + volume + bytes(3 * MIB))
    tool("sfdisk", "--quiet", "--wipe=never", "--wipe-partitions=never", "disk",
         input=f"label: gpt\n1MiB,{len(volume) // 512},{ROOT}\n,1MiB,{TREE}\n")
    root = seal(lamina, "--data-block-size", 512)
    read(lamina, "--volume", "partition=1", "--key-file", "key", "--root-hash", root,
         contents=DATA[:64 * KIB])


@pytest.mark.parametrize("damage", [
    lambda: flip("disk", 2 * MIB), lambda: flip("disk", 2 * MIB + 33),
    lambda: flip("disk", 2 * MIB + 90), lambda: flip("disk", 2 * MIB + BLOCK),
    lambda: patch("disk", 2 * MIB, bytes(MIB)),
    lambda: tool("sfdisk", "--part-uuid", "disk", 1, uuid.uuid4()),
    lambda: tool("sfdisk", "--part-uuid", "disk", 2, uuid.uuid4())],
    ids=["magic", "hash", "salt", "top", "erased", "data-uuid", "tree-uuid"])
def test_damage_never_makes_a_pair_unverified(lamina, damage):
    lay_out(ROOT, TREE)
    seal(lamina, "--salt", "00" * 32)
    damage()
    assert "gives it unverified" in read(lamina, "--volume", "partition=1", status=DAMAGED)
    assert scan(lamina, "disk")["partition=1"]["problem"]
    read(lamina, "--stack", "partition=1")


def test_pair_whose_uuids_were_never_set_opens_by_its_root_hash(lamina):
    lay_out(ROOT, TREE)
    Path("data").write_bytes(DATA)
    root = veritysetup_format("data", "tree")
    patch("disk", 2 * MIB, Path("tree").read_bytes())
    assert "needs --root-hash" in read(lamina, "--volume", "partition=1", status=DAMAGED)
    read(lamina, "--volume", "partition=1", "--root-hash", root)
    read(lamina, "--root-hash", root)


def test_slots_are_paired_by_uuid_and_not_by_place(lamina):
    lay_out(ROOT, ROOT, TREE, TREE, USR, USR_TREE, ROOT)
    contents = {1: DATA, 2: noise(MIB, seed=2), 5: noise(MIB, seed=5)}
    roots = {}
    for data, tree in [(1, 4), (2, 3), (5, 6)]:
        lamina.run("write", "disk", "--volume", f"partition={data}", input=contents[data])
        roots[data] = seal(lamina, data=data, tree=tree)
    assert {name: volume["verifies"] for name, volume in scan(lamina, "disk").items()
            if volume["verifies"]} == {"partition=3": "partition=2", "partition=4": "partition=1",
                                       "partition=6": "partition=5"}
    for data, root in roots.items():
        read(lamina, "--root-hash", root, contents=contents[data])
    read(lamina, "--volume", "partition=1", "--root-hash", roots[2], status=DAMAGED)
    assert "choose with" in read(lamina, "--stack", "verity", status=USAGE)
    lamina.run("write", "disk", "--volume", "partition=7", input=DATA)


def test_pair_is_served_read_only(lamina):
    lay_out(ROOT, TREE)
    seal(lamina)
    before = sha256("disk")
    refusal = lamina.run("write", "disk", "--volume", "partition=1", input=b"x", status=DENIED)
    assert "verified" in refusal.stderr
    require("nbdcopy")
    served = lamina.run("serve", "disk", "--volume", "partition=1", "--run",
                        'nbdinfo --is read-only "$uri" && nbdcopy "$uri" -')
    assert_same(served.stdout, DATA)
    assert sha256("disk") == before


@pytest.mark.parametrize("fec", [["--fec-partition", 3],
                                 ["--fec-partition", 2, "--fec-offset", 512 * KIB]])
def test_fec_in_a_partition_repairs(lamina, fec):
    lay_out(ROOT, TREE, OTHER)
    root = seal(lamina, *fec)
    for name, number in [("data", 1), ("2", 2), ("3", 3)]:
        Path(name).write_bytes(partition(number))
    flip("data", 7 * BLOCK)
    judged = tool("veritysetup", "verify", "data", "2", root, "--fec-device", fec[1], *fec[2:],
                  status=None)
    assert "repairable errors" in judged.stdout + judged.stderr
    flip("disk", MIB + 7 * BLOCK)
    read(lamina, "--volume", "partition=1", *fec)
    flip("disk", 2 * MIB + BLOCK)
    flip("disk", MIB + 7 * BLOCK)
    read(lamina, "--volume", "partition=1", *fec)
    assert findings(lamina, "disk", "--root-hash", root, *fec)


@pytest.mark.untrusted
@pytest.mark.parametrize("key", ["ecdsa", "rsa:2048"])
def test_signature_partition(lamina, key):
    lay_out(ROOT, TREE, SIGNATURE, OTHER)
    make_signer("vendor", key=key)
    make_signer("other")
    root = seal(lamina, "--signature-partition", 3, *SIGN)
    record = json.loads(partition(3).rstrip(b"\0"))
    certificate = ssl.PEM_cert_to_DER_cert(Path("vendor.pem").read_text())
    assert record["rootHash"] == root
    assert record["certificateFingerprint"] == hashlib.sha256(certificate).hexdigest()
    Path("signature").write_bytes(base64.b64decode(record["signature"], validate=True))
    Path("text").write_text(root)
    tool("openssl", "smime", "-verify", "-binary", "-inform", "der", "-in", "signature", "-content",
         "text", "-certfile", "vendor.pem", "-CAfile", "vendor.pem", "-purpose", "any")

    for way in [[], ["--volume", "partition=1"], ["--root-hash", root],
                ["--signature-partition", 3]]:
        read(lamina, *way, *TRUST)
        read(lamina, *way, "--root-hash-certificate", "other.pem", status=DAMAGED)
    assert lamina.run("read", "disk", "--volume", "partition=4", *TRUST, status=None).status

    tool("openssl", "smime", "-sign", "-binary", "-nocerts", "-noattr", "-outform", "der",
         "-inkey", "other.key", "-signer", "other.pem", "-in", "text", "-out", "theirs")
    theirs = Path("theirs").read_bytes()
    for signature, status in [(base64.b64encode(theirs).decode(), 0), ("AAAA", DAMAGED),
                              ("!", DAMAGED), ("", DAMAGED), (None, DAMAGED)]:
        text = json.dumps({"rootHash": root.upper(), "signature": signature}, indent=1)
        patch("disk", 3 * MIB, text.encode().ljust(BLOCK, b"\0"))
        read(lamina, "--root-hash-certificate", "other.pem", status=status)


def test_certificate_may_come_through_a_pipe(lamina):
    lay_out(ROOT, TREE, SIGNATURE)
    make_signer("vendor")
    seal(lamina, "--signature-partition", 3, *SIGN)
    for command in "info", "check", "read":
        lamina.run(command, "disk", "--volume", "partition=1", "--root-hash-certificate",
                   "/dev/stdin", input=Path("vendor.pem").read_bytes(),
                   wrapper=["sh", "-c", 'cat | "$@"', "sh"])


def test_root_hash_or_certificate_is_never_passed_over(lamina):
    lay_out(ROOT, TREE)
    seal(lamina)
    for option in TRUST, ["--root-hash", "0" * 64]:
        for command in ["scan"], ["read", "--volume", "partition=1"]:
            result = lamina.run(*command, "disk", "--stack", "raw", *option, status=USAGE)
            assert "leave --stack out" in result.stderr


def test_work_on_signatures_is_bounded(lamina):
    lay_out(ROOT, TREE, *[SIGNATURE] * 18)
    make_signer("vendor")
    root = seal(lamina, "--signature-partition", 20, *SIGN)
    Path("text").write_text(root)
    tool("openssl", "smime", "-sign", "-binary", "-nocerts", "-outform", "der", "-in", "text",
         "-out", "many", *["-signer", "vendor.pem", "-inkey", "vendor.key"] * 17)
    record = {"rootHash": root, "signature": base64.b64encode(Path("many").read_bytes()).decode()}
    for number in range(3, 19):
        patch("disk", number * MIB, json.dumps(record).encode())
    assert "too many signers" in read(lamina, *TRUST, "--signature-partition", 3, status=DAMAGED)
    read(lamina, *TRUST)
    patch("disk", 19 * MIB, json.dumps(record).encode())
    assert "over 16" in read(lamina, *TRUST, status=DAMAGED)


def test_old_signature_does_not_vouch_for_new_contents(lamina):
    lay_out(ROOT, TREE, SIGNATURE)
    make_signer("vendor")
    old = seal(lamina, "--signature-partition", 3, *SIGN)
    flip("disk", MIB)
    new = seal(lamina, "--force")
    assert "no signature" in read(lamina, *TRUST, status=DAMAGED)
    patch("disk", 3 * MIB, partition(3).replace(old.encode(), new.encode()))
    assert "not a signature" in read(lamina, *TRUST, status=DAMAGED)


def test_signature_goes_to_a_file(lamina):
    Path("disk").write_bytes(DATA)
    make_signer("vendor")
    options = ["--stack", "verity", "--hash-device", "tree", "--root-hash-file", "root",
               "--root-hash-signature", "signature"]
    lamina.run("create", "disk", *options, *SIGN)
    tool("openssl", "smime", "-verify", "-binary", "-inform", "der", "-in", "signature", "-content",
         "root", "-certfile", "vendor.pem", "-noverify")
    read(lamina, *options, *TRUST)


def test_what_is_refused_changes_nothing(lamina):
    lay_out(ROOT, TREE, SIGNATURE, OTHER)
    patch("disk", 4 * MIB, b"in use")
    make_signer("vendor")
    make_signer("other")
    make_signer("edwards", key="ed25519")
    tool("openssl", "pkey", "-in", "vendor.key", "-aes128", "-passout", "pass:x", "-out", "locked")
    Path("locked").chmod(0o644)
    signed = ["--signature-partition", 3, *SIGN]
    before = sha256("disk")
    for options, status, words in [
            (["--hash-partition", 1], USAGE, "own partition"),
            (["--hash-partition", 9], 4, "no partition 9"),
            (["--hash-partition", 4], USAGE, "--force"),
            (["--hash-device", "tree"], USAGE, "not both"),
            (["--fec-device", "disk", "--fec-offset", "2M"], USAGE, "could lie in"),
            (["--fec-partition", 2], USAGE, "overlap the tree"),
            (["--fec-partition", 2, "--fec-offset", "1M"], IO, "no space"),
            (["--no-superblock", "--salt", "-"], USAGE, "starts with a superblock"),
            (SIGN, USAGE, "to sign"), (signed[:4], USAGE, "to sign"),
            (["--signature-partition", 2, *SIGN], USAGE, "of its own"),
            ([*signed, "--signing-key", "other.key"], USAGE, "no certificate of"),
            ([*signed, "--signing-key", "edwards.key"], USAGE, "RSA or ECDSA"),
            ([*signed, "--signing-key", "vendor.pem"], USAGE, "no private key"),
            ([*signed, "--signing-key", "locked"], USAGE, "encrypted")]:
        assert words in lamina.run(*sealing(), *options, status=status).stderr
        assert sha256("disk") == before
    with open("disk", "ab") as disk:
        disk.write(bytes(MIB))
    before = sha256("disk")
    assert "--relocate" in lamina.run(*sealing(), status=DAMAGED).stderr
    assert sha256("disk") == before


def test_other_types_keep_their_uuids(lamina):
    lay_out(OTHER, OTHER)
    before = uuids()
    root = seal(lamina)
    assert uuids() == before
    read(lamina, "--stack", "partition=1,verity", "--hash-partition", 2, "--root-hash", root)


def test_sectors_of_4096_bytes(lamina):
    Path("disk").write_bytes(bytes(MIB) + DATA + bytes(2 * MIB))
    script = f"g\nn\n1\n256\n511\nn\n2\n512\n767\nt\n1\n{ROOT}\nt\n2\n{TREE}\nw\n"
    tool("fdisk", "-b", "4096", "disk", input=script)
    root = seal(lamina)
    listing = tool("fdisk", "-b", "4096", "-x", "disk")
    assert str(uuid.UUID(root[32:])).upper() in listing.stdout and not listing.stderr
    read(lamina, "--root-hash", root)


def test_power_cut_keeps_the_table_and_never_names_half_a_volume(lamina, sync_spy_library):
    lay_out(ROOT, TREE, SIGNATURE)
    make_signer("vendor", key="rsa:2048")
    command = [*sealing(), "--signature-partition", 3, *SIGN, "--salt", "01", "--uuid",
               uuid.uuid4()]
    old = uuids()
    image = Image(Path("disk").absolute(), 0, [])
    states = list(power_cuts(lamina, sync_spy_library, image, *command))
    new, whole = uuids(), sha256("disk")
    outcomes = set()
    for state in states:
        Path("disk").write_bytes(state)
        found = uuids()
        assert found in (old, new) and partition(1) == DATA
        outcomes.add(found == new)
        if found == new:
            read(lamina, *TRUST)
        lamina.run(*command, "--force")
        assert sha256("disk") == whole
    assert outcomes == {False, True}


def test_systemd_mounts_it_verified(lamina, guest):
    require("systemd-dissect")
    Path("tree/usr/lib").mkdir(parents=True)
    Path("tree/usr/lib/os-release").write_text("ID=test\n")
    Path("tree/file").write_bytes(DATA[:100 * KIB])
    tool("mkfs.erofs", "--quiet", "root", "tree")
    native = {line.split()[0]: uuid.UUID(line.split()[1])
              for line in tool("systemd-id128", "show").stdout.splitlines()[1:]}
    lay_out(native["root"], native["root-verity"], native["root-verity-sig"],
            contents=Path("root").read_bytes().ljust(MIB, b"\0"))
    make_signer("vendor", key="rsa:2048")
    root = seal(lamina, "--signature-partition", 3, *SIGN)
    guest.run("""
        modprobe --all loop dm-verity erofs
        mkdir /run/verity.d /run/dissected; defer rm -r /run/verity.d; defer rmdir /run/dissected
        cp vendor.pem /run/verity.d/vendor.crt
        copy disk /run/disk.raw; defer rm /run/disk.raw
        SYSTEMD_LOG_LEVEL=debug systemd-dissect --mount --read-only /run/disk.raw /run/dissected \\
            2>log || { cat log; false; }
        defer umount --recursive /run/dissected
        mountpoint -q /run/dissected
        cmp tree/file /run/dissected/file
        dmsetup table "$(cat "/sys/dev/block/$(mountpoint -d /run/dissected)/dm/name")" >table
    """)
    assert " verity 1 " in Path("table").read_text() and root in Path("table").read_text()
    assert "PKCS#7 validation succeeded" in Path("log").read_text()

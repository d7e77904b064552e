"""BitLocker: volumes from the tests' own writer, which cryptsetup and dislocker judge."""

import hashlib
import json
import struct
import zlib
from pathlib import Path

import pytest

from harness import KIB, bitlk, wire
from harness.bitlk import PASSWORD, RECOVERY, Volume
from harness.cases import cases
from harness.faults import power_cuts
from harness.images import Image
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, refused
from harness.tools import assert_same, noise, patch, tool


def with_key(secret, option="--key-file"):
    Path("key").write_bytes(secret.encode() if isinstance(secret, str) else secret)
    return "disk", option, "key"


@pytest.mark.parametrize("method, sector_bytes, to_go", [
    *((method, 512, False) for method in bitlk.METHODS if method != "elephant-256"),
    ("xts-256", 4096, False), ("cbc-128", 4096, True), ("elephant-256", 4096, False)])
def test_reads_and_writes_each_cipher(lamina, method, sector_bytes, to_go):
    volume = Volume(method, sector_bytes=sector_bytes, to_go=to_go, size_bytes=416 * KIB)
    contents = volume.make("expected")
    assert_same(lamina.run("read", "expected").stdout, contents)
    with open("disk", "wb") as file:
        file.truncate(volume.size_bytes)
        volume.write_headers(file)
    lamina.run("write", "disk", input=contents)
    assert_same(Path("disk").read_bytes(), Path("expected").read_bytes())


@pytest.mark.parametrize("method", ["elephant-128", "cbc-256", "xts-128"])
def test_other_programs_agree_with_the_writer(method):
    volume = Volume(method, ["startup"])
    contents = volume.make()
    dump = tool("cryptsetup", "bitlkDump", "--dump-volume-key", "--batch-mode",
                *with_key(bitlk.startup_key_file())).stdout
    assert volume.key.hex() in "".join(dump.split())
    Volume(method).make()
    tool("dislocker-file", "--volume", "disk", "--clearkey", "--", "plain")
    assert_same(Path("plain").read_bytes(), contents)


def test_writing_leaves_the_metadata_alone(lamina):
    volume = Volume()
    volume.make()
    before = Path("disk").read_bytes()
    assert "not permitted" in lamina.run("write", "disk", input=noise(96 * KIB), status=None).stderr
    lamina.run("write", "disk", "--force", input=noise(volume.size_bytes, 9))
    after = Path("disk").read_bytes()
    assert after != before
    for offset in 0, *bitlk.COPIES:
        size = bitlk.COPY_BYTES if offset else bitlk.BOOT_BYTES
        assert_same(after[offset:offset + size], before[offset:offset + size])


def test_serving_takes_writes_but_none_to_the_metadata(lamina):
    contents = Volume().make()
    with lamina.serve("disk") as server, wire.connect(server) as client:
        client.do(wire.write(0, b"new"))
        assert client.ask(wire.write(bitlk.COPIES[0], b"x")).error == wire.Error.EPERM
    assert_same(lamina.run("read", "disk").stdout, b"new" + contents[3:])
    refused(lamina, UNSUPPORTED, "repair", "check", "disk", "--repair")


def test_power_cut_leaves_each_sector_old_or_new(lamina, sync_spy_library):
    volume = Volume("cbc-128")
    old, new = volume.make(), volume.contents(1)
    Path("new").write_bytes(new)
    image, seen = Image(Path("disk").absolute(), volume.size_bytes, []), []
    for state in power_cuts(lamina, sync_spy_library, image, "write", "disk", "--input", "new"):
        Path("cut").write_bytes(state)
        result = lamina.run("read", "cut")
        assert not result.stderr
        assert all(result.stdout[at:at + 512] in (old[at:at + 512], new[at:at + 512])
                   for at in range(0, len(old), 512))
        seen.append(result.stdout)
    assert new in seen and any(each not in (old, new) for each in seen)


def test_each_form_of_key_opens_it(lamina):
    volume = Volume(protectors=["TPM", "recovery", "password", "startup"])
    contents = volume.make()
    saved = f"Identifier:\r\n\r\n\t{bitlk.GUID}\r\n\r\nRecovery Key:\r\n\r\n\t{RECOVERY}\r\n\r\nIf"
    for secret in [PASSWORD, f"\ufeff{PASSWORD}\r\n", f"{PASSWORD}\r\n".encode("utf-16"),
                   RECOVERY.replace("-", "") + "\n", saved.encode("utf-16"),
                   bitlk.startup_key_file()]:
        assert_same(lamina.run("read", *with_key(secret)).stdout, contents)
    assert_same(lamina.run("read", *with_key(volume.key, "--volume-key-file"),
                           "--type", "bitlocker").stdout, contents)


def test_a_wrong_key_is_named(lamina):
    Volume(protectors=["recovery", "password", "startup"]).make()
    for secret, cause in [("guess", "password is wrong"), (b"\xff\xc0\x80", "UTF-8"),
                          (RECOVERY[:14] + "000001" + RECOVERY[20:], "group 3"),
                          (bitlk.startup_key_file(bytes(32)), "startup key is not")]:
        refused(lamina, DENIED, cause, "read", *with_key(secret))
    refused(lamina, DENIED, "seems wrong", "read", *with_key(noise(32), "--volume-key-file"))


@pytest.mark.parametrize("hardware", ["TPM", "smart card"])
def test_hardware_protectors_ask_for_the_recovery_password(lamina, hardware):
    Volume(protectors=[hardware, "recovery"]).make()
    assert hardware in refused(lamina, DENIED, "give its recovery password", "read",
                               *with_key("1234")).stderr
    Volume(protectors=[hardware]).make()
    refused(lamina, DENIED, "has no recovery password", "read", "disk")


def test_any_sound_copy_of_the_metadata_will_do(lamina):
    contents = Volume().make()
    lamina.run("check", "disk")
    for number, offset in enumerate(bitlk.COPIES[:2], 1):
        patch("disk", offset + 20, b"x")
        result = lamina.run("read", "disk")
        assert_same(result.stdout, contents)
        assert f"copy {number} of" in result.stderr
    lamina.run("check", "disk", status=DAMAGED)
    patch("disk", bitlk.COPIES[2] + 20, b"x")
    refused(lamina, DAMAGED, "all three copies", "read", "disk")


def test_damage_that_no_checksum_covers_is_made_up_for(lamina):
    volume = Volume()
    contents = volume.make()
    patch("disk", bitlk.COPIES[0] + len(volume.metadata()) - 4, b"xxxx")
    assert_same(lamina.run("read", "disk").stdout, contents)


def test_metadata_that_was_altered_without_the_key_is_refused(lamina):
    volume = Volume()
    volume.make()
    block = bytearray(volume.metadata())
    end = 16 * struct.unpack_from("<H", block, 8)[0]
    block[100] = 3
    struct.pack_into("<I", block, end + 4, zlib.crc32(block[:end]))
    patch("disk", bitlk.COPIES[0], block)
    refused(lamina, DAMAGED, "altered", "read", "disk")


@pytest.mark.parametrize("settings", [
    dict(chunks={0, 3, 4, 8, 9, 12, 15}), dict(chunks={1, 14}), dict(chunks={0, 13}, to_go=True),
    dict(states=(5, 4), boundary=150 * KIB), dict(states=(3, 1), boundary=20 * KIB),
    dict(states=(1, 1), boundary=0, protectors=[])], ids=str)
def test_partly_encrypted_volumes_are_read_only(lamina, settings):
    contents = Volume(**settings).make()
    assert_same(lamina.run("read", "disk").stdout, contents)
    assert refused(lamina, None, "only parts", "write", "disk", input=bytes(512)).status


def test_doubtful_sectors_are_refused(lamina):
    contents = Volume(chunks=range(16)).make()
    patch("disk", bitlk.INDEXES[0] + 20, b"x")
    assert_same(lamina.run("read", "disk").stdout, contents)
    patch("disk", bitlk.MAPS[1] + 1024 + 36, b"x")
    refused(lamina, DAMAGED, "maps", "read", "disk")
    salvaged = lamina.run("read", "disk", "--salvage", status=DAMAGED).stdout
    assert_same(salvaged[:bitlk.INDEXES[0]], contents[:bitlk.INDEXES[0]])
    Volume(states=(2, 4), boundary=150 * KIB).make()
    refused(lamina, DAMAGED, "interrupted", "read", "disk")


def test_salvage_guesses_only_where_a_map_is_lost(lamina):
    contents = Volume(chunks={1, *range(9, 16)}).make()
    patch("disk", bitlk.MAPS[1] + 1024 + 36, b"x")
    salvaged = lamina.run("read", "disk", "--salvage", status=DAMAGED).stdout
    assert_same(salvaged[:bitlk.INDEXES[0]], contents[:bitlk.INDEXES[0]])


def interrupt(volume, is_encrypted):
    """Leaves chunk 0 in mid-conversion, with every third sector encrypted or plain."""
    contents, size = volume.make(), volume.sector_bytes
    for at in range(bitlk.BOOT_BYTES, bitlk.BOOT_BYTES + bitlk.CHUNK_BYTES, 3 * size):
        plain = contents[at:at + size]
        patch("disk", at, volume.ciphertext(at, plain) if is_encrypted else plain)
    patch("disk", bitlk.LOGS[0], bitlk.log(volume.log_entry(4), volume.log_entry(5, contents, 0)))
    return contents


@pytest.mark.parametrize("encrypts, settings", [
    (True, dict(chunks={3})), (False, dict(chunks={0, 3}, method="cbc-128", sector_bytes=4096))])
def test_chunk_in_mid_conversion_is_read_by_its_log(lamina, encrypts, settings):
    contents = interrupt(Volume(**settings), encrypts)
    assert_same(lamina.run("read", "disk").stdout, contents)
    Path("table").write_text(lamina.run("table", "disk", "--showkeys").text)
    assert_same(lamina.run("read", "--table", "table").stdout, contents)
    patch("disk", bitlk.LOGS[0] + 512 + bitlk.LOG_ENTRY_BYTES + 5, b"x")
    assert_same(lamina.run("read", "disk").stdout, contents)
    patch("disk", bitlk.LOGS[0] + 1024 + bitlk.LOG_ENTRY_BYTES, b"xx")
    refused(lamina, DAMAGED, "no sound log", "read", "disk")


def test_sector_that_fits_neither_form_is_refused_in_mid_conversion(lamina):
    contents = interrupt(Volume(chunks={3}), True)
    patch("disk", bitlk.BOOT_BYTES, bytes(512))
    refused(lamina, DAMAGED, "interrupted", "read", "disk")
    salvaged = lamina.run("read", "disk", "--salvage", status=DAMAGED).stdout
    assert_same(salvaged[bitlk.BOOT_BYTES + 512:], contents[bitlk.BOOT_BYTES + 512:])


def test_log_that_may_not_be_of_ciphertext_is_refused(lamina):
    """Every sector is encrypted and starts as its sample does, but the bit says plain."""
    volume = Volume(chunks={3})
    contents = interrupt(volume, True)
    for at in range(bitlk.BOOT_BYTES, bitlk.BOOT_BYTES + bitlk.CHUNK_BYTES, 512):
        patch("disk", at, volume.ciphertext(at, contents[at:at + 512]))
    refused(lamina, DAMAGED, "interrupted", "read", "disk")
    assert_same(lamina.run("read", "disk", "--salvage", status=DAMAGED).stdout, contents)


def test_log_of_a_finished_chunk_changes_nothing(lamina):
    volume = Volume(chunks={0})
    contents = volume.make()
    # Half of the chunk has been written since.
    older = volume.contents(1)[:24 * KIB] + contents[24 * KIB:]
    entry = volume.log_entry(5, older, 0)
    torn = volume.log_entry(6, older, 8)[:700] + volume.log_entry(4)[700:]
    for other in volume.log_entry(4), volume.log_entry(6), torn:
        patch("disk", bitlk.LOGS[0], bitlk.log(entry, other))
        assert_same(lamina.run("read", "disk").stdout, contents)


def test_vista_is_read_with_its_boot_sectors_rebuilt(lamina):
    contents = bitlk.VistaVolume().make()
    result = lamina.run("read", "disk")
    assert_same(result.stdout, contents)
    assert not result.stderr
    refused(lamina, DENIED, "Vista", "write", "disk", input=bytes(512))
    refused(lamina, UNSUPPORTED, "Vista", "table", "disk")
    patch("disk", bitlk.COPIES[0] + 20, b"x")
    assert_same(lamina.run("read", "disk").stdout, contents)


def test_info_and_table_need_no_key(lamina):
    Volume(protectors=["TPM", "startup"]).make()
    layer, = json.loads(lamina.run("info", "disk", "--json").text)["layers"]
    assert (layer["uuid"], layer["description"]) == (str(bitlk.GUID), "Büro 🔒")
    assert [each["type"] for each in layer["protectors"]] == ["TPM", "startup key"]
    assert "aes-xts-plain64" in lamina.run("table", "disk").text


def test_the_table_and_the_scan_lead_to_the_same_bytes(lamina):
    contents = Volume("cbc-128", sector_bytes=4096).make()
    Path("table").write_text(lamina.run("table", "disk", "--showkeys").text)
    assert_same(lamina.run("read", "--table", "table").stdout, contents)
    volumes = json.loads(lamina.run("scan", "disk", "--json").text)["volumes"]
    assert [each["type"] for each in volumes] == ["BitLocker"]


@pytest.mark.parametrize("case", cases("public", lambda case: case.name.startswith("pub-bitlk")))
def test_volumes_from_windows(lamina, case):
    words = ["read", case.unpack(case.image), "--key-file", case.unpack(case.secret)]
    if case.expect.startswith("refuse:"):
        # The maps of these were blanked to make the images small.
        assert "maps" in lamina.run(*words, status=DAMAGED).stderr
    else:
        assert "sha256:" + hashlib.sha256(lamina.run(*words).stdout).hexdigest() == case.expect

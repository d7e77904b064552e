"""`lamina table`: --table and the kernel read from its lines what the stack gives."""

import json
import re
from pathlib import Path

import pytest

from harness import MIB
from harness.contents import KEY, NEW_LUKS, PLAIN, make_key, make_table
from harness.images import make_sparse
from harness.refusal import UNSUPPORTED, refused
from harness.tools import assert_same, noise, require
from harness.vdo import make_vdo
from harness.verity import make_verified


def luks_in_a_partition(lamina):
    make_table("disk")
    arguments = ["disk", "--stack", "partition=1,luks"]
    lamina.run("create", *arguments, *NEW_LUKS, "--force", "--sector-size", 4096)
    return [*arguments, *KEY, "--allow-discards"]


def plain_at_an_offset(lamina):
    Path("disk").write_bytes(noise(MIB))
    return ["disk", "--stack", "offset=8K,plain", *PLAIN, "--offset", 8, "--skip", 16,
            "--sector-size", 2048, "--iv-large-sectors"]


def verity_with_fec(lamina):
    return [*make_verified(roots=2).arguments, "--ignore-zero-blocks"]


def vdo(lamina):
    make_vdo("disk", logical_blocks=64, slabs=1)
    lamina.run("write", "disk", input=noise(MIB // 8))
    return ["disk"]


def raw(lamina):
    Path("disk").write_bytes(noise(MIB))
    return ["disk", "--stack", "raw"]


VOLUMES = [luks_in_a_partition, plain_at_an_offset, verity_with_fec, vdo, raw]


def print_table(lamina, volume):
    """Leaves the text in the file `table`, and gives the volume's contents."""
    make_key()
    arguments = volume(lamina)
    Path("table").write_bytes(lamina.run("table", *arguments, "--showkeys").stdout)
    return lamina.run("read", *arguments).stdout


@pytest.mark.parametrize("volume", VOLUMES)
def test_printed_table_gives_the_same_bytes_and_prints_the_same(lamina, volume):
    contents = print_table(lamina, volume)
    assert_same(lamina.run("read", "--table", "table").stdout, contents)
    assert lamina.run("table", "--table", "table", "--showkeys").text == Path("table").read_text()


@pytest.mark.parametrize("volume", VOLUMES[:4])
def test_kernel_reads_the_same_bytes(lamina, guest, volume):
    contents = print_table(lamina, volume)
    files = [name for name in ("disk", "data", "hash", "fec") if Path(name).exists()]
    script = ["modprobe --all loop dm-crypt dm-verity dm-vdo"]
    for file in files:
        script += [f"copy {file} /run/{file}; defer rm /run/{file}",
                   f"{file}=$(losetup --find --show /run/{file}); defer losetup --detach ${file}"]
    for name, line in re.findall(r"(.*): (.*)", Path("table").read_text()):
        line = re.sub(rf"(?<= )({'|'.join(files)})(?= )", r"$\1", line)
        script += [f'dmsetup create {name} {"--readonly" * (name == "verity")} --table "{line}"',
                   f"defer dmsetup remove {name}"]
    guest.run("\n".join([*script, f"head -c {MIB} /dev/mapper/{name} >theirs"]))
    assert_same(Path("theirs").read_bytes(), contents[:MIB])


def test_keys_are_zeros_and_not_needed_unless_they_are_shown(lamina):
    make_key()
    arguments = luks_in_a_partition(lamina)
    uuid = json.loads(lamina.run("info", *arguments, "--json").text)["layers"][1]["uuid"]
    expected = ("part1: 0 12288 linear disk 2048\n"
                f"luks-{uuid}: 0 10240 crypt aes-xts-plain64 {'0' * 128} 0 /dev/mapper/part1 2048 "
                "1 sector_size:4096\n")
    assert lamina.run("table", *arguments[:3]).text == expected
    assert lamina.run("table", *arguments[:3], *KEY).text == expected


def test_names_that_a_table_would_misread_are_protected(lamina):
    for name in "linear", "my #1 disk", "8:0":
        Path(name).write_bytes(noise(4096, name))
        text = lamina.run("table", name, "--stack", "offset=512B").stdout
        assert lamina.run("read", "--table", "-", input=text).stdout == noise(4096, name)[512:]


def test_what_no_table_can_say_is_refused(lamina):
    make_sparse("disk", MIB), make_sparse("a\nb", MIB)
    refused(lamina, UNSUPPORTED, "not whole sectors", "table", "disk", "--stack", "offset=100B")
    refused(lamina, UNSUPPORTED, "control characters", "table", "a\nb", "--stack", "raw")


def test_concise_form_is_read(lamina):
    Path("disk").write_bytes(noise(4096))
    text = b'dm-mod.create="low,,,ro,0 4 linear disk 4, 4 4 zero;top,,,rw,0 2 linear /dev/dm-0 3"'
    assert lamina.run("read", "--table", "-", input=text).stdout == noise(4096)[-512:] + bytes(512)


@pytest.mark.unsanitized
def test_info_on_many_lines_takes_no_more_memory_than_reading_them(lamina):
    make_sparse("a", 512)
    Path("table").write_text("".join(f"{i} 1 linear a 0\n" for i in range(50000)))

    def peak_kib(*words):
        with open("/dev/null", "wb") as nothing:
            lamina.run(*words, "--table", "table", stdout=nothing,
                       wrapper=[require("time"), "-f", "%M", "-o", "peak"])
        return int(Path("peak").read_text())

    assert max(peak_kib("info"), peak_kib("info", "--json")) < 1.2 * peak_kib("read")

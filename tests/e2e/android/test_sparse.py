"""Android's sparse images, whole and split, beside libsparse's own tools."""

import json
import os
from pathlib import Path

import pytest

from harness import wire
from harness.android import BLOCK, CRC, FILL, RAW, SKIP, sealed, sparse
from harness.contents import make_ext4
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE
from harness.tools import assert_same, noise, tool

RAW_DISK = (noise(40 * BLOCK) + bytes(70 * BLOCK) + b"abcd" * (50 * 1024) + noise(60 * BLOCK, 1)
            + b"\xff" * BLOCK + bytes(BLOCK))


def make_sparse_image(block_bytes=BLOCK):
    Path("raw.img").write_bytes(RAW_DISK)
    tool("img2simg", "raw.img", "disk.img", block_bytes)
    Path("disk.img").chmod(0o666)
    return "disk.img"


def make_pieces():
    tool("simg2simg", make_sparse_image(), "piece", 30 * BLOCK)
    pieces = sorted(Path().glob("piece.*"))
    assert len(pieces) > 3
    for piece in pieces:
        piece.chmod(0o666)
    return pieces


@pytest.mark.parametrize("block_bytes", [1024, BLOCK])
def test_what_img2simg_makes_reads_as_the_disk(lamina, block_bytes):
    image = make_sparse_image(block_bytes)
    assert_same(lamina.run("read", image).stdout, RAW_DISK)
    lamina.run("read", image, "--stack", "sparse", "--output", "copy")
    assert_same(Path("copy").read_bytes(), RAW_DISK)
    assert_same(lamina.run("read", image, "--stack", "raw").stdout, Path(image).read_bytes())


def test_every_kind_of_chunk_reads_as_simg2img_gives_it(lamina):
    Path("disk.img").write_bytes(sparse((SKIP, 2, b""), (RAW, 1, noise(BLOCK)), (FILL, 3, b"wxyz"),
                                        (CRC, 0, b"1234"), (FILL, 1, bytes(4)), (SKIP, 1, b"")))
    tool("simg2img", "disk.img", "raw.img")
    assert_same(lamina.run("read", "disk.img").stdout, Path("raw.img").read_bytes())


@pytest.mark.datapath
def test_a_server_reads_any_range_and_takes_no_writes(lamina):
    with lamina.serve(make_sparse_image()) as server, wire.connect(server) as client:
        for offset, length in (40 * BLOCK - 3, 9), (110 * BLOCK + 1, 200001), (120 * BLOCK + 2, 1):
            assert_same(client.read(offset, length), RAW_DISK[offset:offset + length])
    assert "read-only" in lamina.run("write", "disk.img", input=b"x", status=DENIED).stderr
    assert "table" in lamina.run("table", "disk.img", status=UNSUPPORTED).stderr


def test_a_huge_skip_is_copied_as_a_hole(lamina):
    Path("disk.img").write_bytes(sparse((SKIP, 1 << 26, b""), (RAW, 1, noise(BLOCK))))
    lamina.run("read", "disk.img", "--output", "copy")
    assert os.stat("copy").st_size == (1 << 38) + BLOCK and os.stat("copy").st_blocks < 100


def test_pieces_make_one_disk_in_any_order(lamina):
    pieces = make_pieces()
    Path("joined").write_bytes(b"".join(piece.read_bytes() for piece in pieces))
    for arguments in pieces, [*reversed(pieces), "--stack", "sparse"], ["joined"]:
        result = lamina.run("read", *arguments)
        assert_same(result.stdout, RAW_DISK)
        assert not result.stderr
    [layer] = json.loads(lamina.run("info", *pieces, "--json").stdout)["layers"]
    assert (layer["pieces"], layer["size_bytes"]) == (len(pieces), len(RAW_DISK))


@pytest.mark.parametrize("left_out, is_gone", [(0, False), (0, True), (1, False), (1, True),
                                               (-1, False)])
def test_a_piece_that_is_left_out_is_never_read_as_zeros_unasked(lamina, left_out, is_gone):
    pieces = make_pieces()
    missing = pieces.pop(left_out)
    if is_gone:
        missing.unlink()
    result = lamina.run("read", *pieces, status=DAMAGED)
    assert f"{missing} was not given" in result.stderr and not result.stdout
    tool("simg2img", *pieces, "rest")
    assert_same(lamina.run("read", *pieces, "--salvage", status=DAMAGED).stdout,
                Path("rest").read_bytes())


def test_only_a_footer_shows_that_the_last_piece_is_gone(lamina):
    """The other pieces are the very bytes of a whole image whose end is skipped."""
    def split(name, *chunks):
        Path(name).write_bytes(sparse(*chunks))
        tool("simg2simg", name, name, 30 * BLOCK)
        return sorted(Path().glob(f"{name}.*"))

    disk = sealed("system", noise(70 * BLOCK))
    *rest, last = split("signed", (RAW, len(disk) // BLOCK, disk))
    last.unlink()
    kept = lamina.run("read", *rest).stdout.rstrip(b"\0")
    blocks = -(-len(kept) // BLOCK)
    whole = split("whole", (RAW, blocks, disk[:blocks * BLOCK]),
                  (SKIP, len(disk) // BLOCK - blocks, b""))
    assert [path.read_bytes() for path in rest] == [path.read_bytes() for path in whole]
    assert "no AVB footer" in lamina.run("read", *rest, "--stack", "sparse,avb",
                                         status=UNSUPPORTED).stderr


def test_numbers_may_start_at_1_though_the_disk_starts_with_a_skip(lamina):
    Path("piece.1").write_bytes(sparse((SKIP, 1, b""), (RAW, 8, noise(8 * BLOCK)), (SKIP, 1, b"")))
    Path("piece.2").write_bytes(sparse((SKIP, 9, b""), (FILL, 1, b"abcd")))
    assert_same(lamina.run("read", "piece.1", "piece.2").stdout,
                bytes(BLOCK) + noise(8 * BLOCK) + b"abcd" * (BLOCK // 4))


@pytest.mark.parametrize("name", ["piece.{}", "piece.{:02}"])
def test_more_than_ten_pieces_make_one_disk(lamina, name):
    names = [name.format(number) for number in range(12)]
    for number, path in enumerate(names):
        chunks = (SKIP, number, b""), (RAW, 1, noise(BLOCK, number)), (SKIP, 11 - number, b"")
        Path(path).write_bytes(sparse(*(chunk for chunk in chunks if chunk[1])))
    assert_same(lamina.run("read", *names).stdout,
                b"".join(noise(BLOCK, number) for number in range(12)))


def test_numbered_copies_of_a_whole_image_are_not_taken_for_pieces(lamina):
    for number in range(3):
        Path(f"disk.{number}").write_bytes(sparse((RAW, 1, noise(BLOCK, number))))
    assert_same(lamina.run("read", "disk.1").stdout, noise(BLOCK, 1))


def test_two_whole_images_are_not_taken_for_pieces(lamina):
    Path("other.img").write_bytes(Path(make_sparse_image()).read_bytes())
    for stack in [], ["--stack", "sparse"]:
        assert "one image" in lamina.run("read", "disk.img", "other.img", *stack,
                                         status=USAGE).stderr


def test_files_are_found_in_a_compressed_sparse_image(lamina):
    tool("img2simg", make_ext4("raw.img"), "disk.img")
    tool("gzip", "disk.img")
    assert "lost+found" in lamina.run("ls", "disk.img.gz").text


def test_a_file_that_is_cut_short_is_refused_or_salvaged(lamina):
    os.truncate(make_sparse_image(), 10 * BLOCK + 100)
    assert "cut short" in lamina.run("read", "disk.img", status=DAMAGED).stderr
    result = lamina.run("read", "disk.img", "--salvage", status=DAMAGED)
    assert_same(result.stdout, RAW_DISK[:10 * BLOCK].ljust(len(RAW_DISK), b"\0"))


@pytest.mark.untrusted
@pytest.mark.parametrize("offset, value, status, cause", [
    (4, 2, UNSUPPORTED, "version 2"), (12, 1, DAMAGED, "blocks"), (16, 1, DAMAGED, "past the end"),
    (16, 9, DAMAGED, "end before"), (23, 0xff, UNSUPPORTED, "too many chunks"),
    (28, 0, DAMAGED, "no known type"), (36, 1, DAMAGED, "length")])
def test_a_bad_header_names_its_fault(lamina, offset, value, status, cause):
    image = bytearray(sparse((RAW, 2, noise(2 * BLOCK))))
    image[offset] = value
    Path("disk.img").write_bytes(image)
    assert cause in lamina.run("read", "disk.img", "--stack", "sparse", status=status).stderr

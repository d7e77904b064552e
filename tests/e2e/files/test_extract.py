"""ls, extract and read --path, whatever the file system."""

import json
import os
import stat
from pathlib import Path

import pytest

from harness import GIB, KIB, MIB
from harness.ext4 import (IMAGE, LOST_BY_MKFS, block_of, debugfs, make_ext4, overwrite,
                          random_ext4, replace_once, write_files)
from harness.terminal import Terminal
from harness.tools import assert_same, noise, tool
from harness.trees import (assert_same_tree, check_files, folder_tree, read_tar, read_tree,
                           tar_tree)

BLOCK = 4096


def extract(lamina, *options, **settings):
    return lamina.run("extract", IMAGE, "--output", "out", *options, **settings)


def listed(lamina, *options, status=0):
    return json.loads(lamina.run("ls", IMAGE, "--json", *options, status=status).stdout)


@pytest.mark.datapath
@pytest.mark.parametrize("options", [["--threads", "1"], ["--threads", "5", "--memory", "4M"],
                                     ["--direct"]], ids=" ".join)
def test_files_come_out_through_luks(lamina, options):
    tree = random_ext4(files=120)
    Path("key").write_text("secret")
    lamina.run("create", "disk.luks", "--stack", "luks", "--from", IMAGE, "--key-file", "key",
               "--pbkdf", "pbkdf2", "--pbkdf-force-iterations", 1000)
    check_files(lamina, ["disk.luks", "--key-file", "key", *options], tree, LOST_BY_MKFS)


def test_gnu_tar_takes_the_archive(lamina):
    tree = random_ext4()
    Path("out.tar").write_bytes(lamina.run("extract", IMAGE, "--tar").stdout)
    os.mkdir("out")
    tool("tar", "--extract", "--preserve-permissions", "--xattrs", "--file", "out.tar",
         "--directory", "out", errors="replace")
    assert_same_tree(read_tree("out"), tree, [*LOST_BY_MKFS, "owner"])


def test_gnu_tar_restores_odd_attribute_names_and_times_before_1970(lamina):
    names = ["user.two words", "user.größe", "user.a=%20\n", "user." + "é" * 120, "user.plain"]
    write_files({"named": noise(700), "early": b"x", "eve": b"y"})
    for name in names:
        os.setxattr("tree/named", name, b"%20\0=\xff")
    make_ext4("-b", BLOCK)
    debugfs("sif early mtime @-5", f"sif early mtime_extra {300_000_000 << 2}",
            "sif eve mtime @4294967295", f"sif eve mtime_extra {1 << 2}")
    os.mkdir("out")
    Path("out.tar").write_bytes(lamina.run("extract", IMAGE, "--tar").stdout)
    tool("tar", "--extract", "--xattrs", "--file", "out.tar", "--directory", "out")
    assert read_tree("out")[b"named"].xattrs == dict.fromkeys(names, b"%20\0=\xff")
    assert Path("out/named").read_bytes() == noise(700)
    assert os.stat("out/early").st_mtime_ns == -4_700_000_000
    assert os.stat("out/eve").st_mtime_ns == -999_999_999


def test_a_path_gives_a_folders_contents_or_one_file(lamina):
    write_files({"me/notes/a": b"a", "other": b"other"})
    make_ext4()
    assert set(tar_tree(lamina, [IMAGE, "--path", "me/"])) == {b"notes", b"notes/a"}
    assert set(folder_tree(lamina, [IMAGE, "--path", "/me/notes/a"])) == {b"a"}
    assert [file["path"] for file in listed(lamina, "--path", "/me")["files"]] == ["/me/notes"]
    [file] = listed(lamina, "--path", "/other")["files"]
    assert (file["name"], file["type"], file["size_bytes"]) == ("other", "file", 5)
    extract(lamina, "--path", "/absent", status=4)
    assert not Path("out").exists()
    extract(lamina)
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o700
    assert "folder" in lamina.run("read", IMAGE, "--path", "/me", status=1).stderr


def test_read_writes_a_file_with_its_holes(lamina):
    data = noise(5000) + bytes(3 * MIB) + noise(300 * KIB + 1) + bytes(MIB)
    write_files({"sparse": data, "empty": b""})
    make_ext4()
    for name, expected in ("sparse", data), ("empty", b""):
        lamina.run("read", IMAGE, "--path", name, "--output", name)
        assert_same(Path(name).read_bytes(), expected)
    assert os.stat("sparse").st_blocks * 512 < MIB


@pytest.mark.untrusted
def test_links_in_a_path_resolve_inside_the_volume(lamina):
    write_files({"etc/passwd": b"inside", "a/b/file": b""})
    for name, target in [("absolute", "/etc/passwd"), ("a/up", "../../../../etc"), ("b", "a/b"),
                         ("loop", "loop"), ("host", "/proc/version")]:
        os.symlink(target, f"tree/{name}")
    make_ext4()
    for path in "/absolute", "a/up/passwd", "/../etc//./passwd", "/b/../up/passwd":
        assert lamina.run("read", IMAGE, "--path", path).text == "inside"
    for path in "/loop", "/host", "/etc/passwd/", "/" + "x" * 5000:
        assert not lamina.run("read", IMAGE, "--path", path, status=4).stdout


@pytest.mark.untrusted
def test_odd_names_stay_text(lamina):
    names = [b"new\nline", b"\x1b[2Jclear", b"\xff\xc2\x9b", b"\xed\xa0\xbd\xed\xb8\x80",
             "e\u0301".encode()]
    write_files({os.fsdecode(name): b"" for name in names})
    os.symlink(b"\x1b]0;title\x07\xff", "tree/link")
    make_ext4()
    text = lamina.run("ls", IMAGE).text
    assert len(text.splitlines()) == len(names) + 2
    assert not set(text) & set("\x1b\x07\x9b")
    files = {file["name"]: file for file in listed(lamina)["files"]}
    assert bytes.fromhex(files["link"]["target_hex"]) == b"\x1b]0;title\x07\xff"
    assert set(names) < set(tar_tree(lamina, [IMAGE]))


def test_nothing_is_replaced_without_force(lamina):
    write_files({"file": b"new", "folder/inner": b"new", "fresh": b"new", "was-folder": b"new"})
    make_ext4()
    write_files({"file": b"old", "folder": b"old", "bystander": b"old"}, top="out")
    os.mkdir("out/was-folder")
    os.link("out/file", "another-name")
    assert "--force" in extract(lamina, status=1).stderr
    assert [Path("out", name).read_text() for name in ("file", "folder", "fresh")] == [
        "old", "old", "new"]
    extract(lamina, "--force")
    for name in "file", "folder/inner", "was-folder":
        assert Path("out", name).read_text() == "new"
    assert Path("another-name").read_text() == Path("out/bystander").read_text() == "old"
    assert not [name for name in os.listdir("out") if name.startswith(".")]


def test_force_does_not_replace_the_image(lamina):
    write_files({IMAGE: b"inner"})
    make_ext4()
    lamina.run("extract", IMAGE, "--output", ".", "--force", status=1)
    assert lamina.run("read", IMAGE, "--path", IMAGE).text == "inner"


@pytest.mark.untrusted
@pytest.mark.parametrize("force", [[], ["--force"]])
def test_links_in_the_output_are_not_followed(lamina, force):
    write_files({"file": b"new", "folder/inner": b"new"})
    make_ext4()
    write_files({"victim": b"old"}, top="outside")
    os.mkdir("out")
    os.symlink("../outside/victim", "out/file")
    os.symlink("../outside", "out/folder")
    extract(lamina, *force, status=0 if force else 1)
    assert os.listdir("outside") == ["victim"] and Path("outside/victim").read_text() == "old"


@pytest.mark.untrusted
def test_names_in_the_image_cannot_reach_outside(lamina):
    write_files({"AAAescaped": b"x", "twin-b/inner": b"x", "sound": b"x"})
    os.symlink("../outside", "tree/twin-a")
    make_ext4("-O", "^metadata_csum")
    replace_once(b"AAAescaped", b"../escaped")
    replace_once(b"twin-b", b"twin-a")
    os.mkdir("outside")
    extract(lamina, "--force", status=6)
    assert not os.listdir("outside") and not Path("escaped").exists()
    assert Path("out/sound").exists()
    assert not [name for name in tar_tree(lamina, [IMAGE], status=6) if b".." in name]


@pytest.mark.untrusted
def test_a_loop_of_folders_and_an_absurd_size_cost_only_themselves(lamina):
    write_files({"a/b/sound": b"x", "huge": b"x"})
    make_ext4()
    debugfs("link a a/b/loop", f"sif huge size {1 << 62}")
    stderr = extract(lamina, status=6).stderr
    assert "/a/b/loop: " in stderr and "/huge: " in stderr
    assert set(read_tree("out")) == {b"a", b"a/b", b"a/b/sound", b"lost+found"}
    problems = listed(lamina, "--recursive", status=6)["problems"]
    assert [problem["path"] for problem in problems] == ["/a/b/loop", "/huge"]


@pytest.mark.untrusted
def test_a_file_cannot_have_more_blocks_than_the_image_whatever_the_superblock_claims(lamina):
    write_files({"loop": noise(20 * BLOCK), "sound": b"x"})
    make_ext4("-b", BLOCK, "-N", 64, type="ext2", size="1G")
    block = block_of("loop")
    debugfs(f"sif loop block[DIND] {block}", f"sif loop size {64 * MIB}")
    overwrite(block * BLOCK, block.to_bytes(4, "little") * (BLOCK // 4))
    os.truncate(IMAGE, 4 * MIB)
    assert "more blocks" in lamina.run("read", IMAGE, "--path", "loop", status=6).stderr
    assert lamina.run("read", IMAGE, "--path", "sound").text == "x"


def test_a_vast_hole_costs_nothing(lamina):
    write_files({"sparse": b"start"})
    make_ext4("-b", BLOCK)
    debugfs(f"sif sparse size {1000 * GIB}")
    assert len(lamina.run("extract", IMAGE, "--tar").stdout) < MIB
    extract(lamina)
    assert os.stat("out/sparse").st_size == 1000 * GIB


def test_a_deep_tree_and_many_files_need_few_descriptors(lamina):
    write_files({f"many/{number}": b"x" for number in range(400)})
    make_ext4()
    debugfs(*[f"mkdir {'d' * 200}", f"cd {'d' * 200}"] * 30, "write tree/many/0 bottom",
            "link bottom twin", "sif bottom links_count 2")
    extract(lamina, wrapper=["prlimit", "--nofile=80"])
    assert len(os.listdir("out/many")) == 400
    assert tool("find", "out", "-links", 2, "-type", "f", "-printf", "x").stdout == "xx"


def test_folders_that_their_owner_cannot_enter_are_filled_and_linked_to(lamina):
    write_files({"a/inner/file": b"x", "z/other": b""})
    os.link("tree/a/inner/file", "tree/z/link")
    make_ext4()
    debugfs("sif a mode 040000", "sif a/inner mode 040400", "sif z mode 040555")
    extract(lamina)
    extract(lamina, "--force")
    assert os.stat("out/z/link").st_nlink == 2
    for name, mode in ("a", 0), ("a/inner", 0o400), ("z", 0o555):
        assert stat.S_IMODE(os.stat(f"out/{name}").st_mode) == mode
        os.chmod(f"out/{name}", 0o700)


def privileged_image():
    write_files({"program": b"x"})
    make_ext4()
    debugfs("sif program mode 0106755", "sif program uid 1234", "sif program gid 5678",
            "ea_set program trusted.note text", "mknod null c 1 3")


def test_an_ordinary_user_is_told_what_needs_root(lamina):
    privileged_image()
    stderr = extract(lamina).stderr
    assert "device nodes" in stderr and "extended attributes" in stderr
    assert stat.S_IMODE(os.stat("out/program").st_mode) == 0o755


def test_root_keeps_owners_and_devices(lamina, guest):
    privileged_image()
    result = guest.run(f"""
        defer rm -rf /run/out; lamina extract {IMAGE} --output /run/out
        stat -c '%a %u %g' /run/out/program; stat -c '%F %t %T' /run/out/null
        tar --create --xattrs --xattrs-include='*' -C /run/out program | grep -ao trusted.note=text
    """)
    assert result.text == "6755 1234 5678\ncharacter special file 1 3\ntrusted.note=text\n"


@pytest.fixture
def damaged(lamina):
    """A verity volume in which one block of `small` and one of `large` fail."""
    files = {"before": noise(9000, 1), "large": noise(2 * MIB, 2), "small": noise(20000, 3),
             "sound": noise(9000, 4)}
    write_files(files)
    os.link("tree/small", "tree/twin")
    make_ext4("-b", BLOCK)
    places = {"large": 400, "small": 2}
    blocks = [block_of(name, number) for name, number in places.items()]
    tool("veritysetup", "format", IMAGE, "disk.hash", "--root-hash-file", "disk.root")
    for block in blocks:
        overwrite(block * BLOCK, b"damage")
    salvaged = {name: files[name][:at * BLOCK] + bytes(BLOCK) + files[name][(at + 1) * BLOCK:]
                for name, at in places.items()}
    return ["--hash-device", "disk.hash", "--root-hash-file", "disk.root"], {**files, **salvaged}


@pytest.mark.untrusted
def test_damage_costs_only_the_files_that_it_touches(lamina, damaged):
    options, files = damaged
    stderr = extract(lamina, *options, status=6).stderr
    assert all(f"/{name}: " in stderr for name in ("large", "small", "twin"))
    assert set(os.listdir("out")) == {"before", "sound", "lost+found"}
    assert Path("out/sound").read_bytes() == files["sound"]
    assert set(tar_tree(lamina, [IMAGE, *options], status=6)) == {b"before", b"sound",
                                                                  b"lost+found"}
    start = lamina.run("read", IMAGE, *options, "--path", "large", status=6).stdout
    assert_same(start, files["large"][:400 * BLOCK])


@pytest.mark.untrusted
def test_salvage_keeps_the_rest_of_a_damaged_file(lamina, damaged):
    options, files = damaged
    extract(lamina, *options, "--salvage", status=6)
    for name, data in files.items():
        assert_same(Path("out", name).read_bytes(), data)
    assert_same_tree(tar_tree(lamina, [IMAGE, *options, "--salvage"], status=6), read_tree("out"),
                     ["owner"])
    # This one is too large to hold back, so its header is out before the damage shows.
    result = lamina.run("extract", IMAGE, *options, "--tar", "--memory", "4M", status=6)
    assert "/large: kept, with zeros" in result.stderr
    assert read_tar(result.stdout)[b"large"].digest == read_tree("out")[b"large"].digest


@pytest.mark.untrusted
def test_a_damaged_file_does_not_replace_a_sound_one(lamina, damaged):
    write_files({"small": b"old"}, top="out")
    extract(lamina, *damaged[0], "--force", status=6)
    assert Path("out/small").read_text() == "old"


@pytest.mark.untrusted
def test_an_image_that_was_cut_short_gives_what_it_has(lamina):
    write_files({"a": noise(9000), "b": noise(MIB, 1)})
    make_ext4("-b", BLOCK)
    os.truncate(IMAGE, block_of("b", 100) * BLOCK)
    result = lamina.run("read", IMAGE, "--path", "b", "--salvage", status=6)
    assert_same(result.stdout, noise(MIB, 1)[:100 * BLOCK].ljust(MIB, b"\0"))


def test_a_failed_write_is_reported_and_leaves_no_part_of_a_file(lamina):
    write_files({"large": noise(2 * MIB), "small": b"x"})
    make_ext4()
    assert "out/large" in extract(lamina, wrapper=["prlimit", f"--fsize={MIB}"], status=7).stderr
    assert set(os.listdir("out")) == {"small", "lost+found"}
    with open("/dev/full", "wb") as full:
        assert "No space" in lamina.run("extract", IMAGE, "--tar", stdout=full, status=7).stderr


@pytest.mark.parametrize("words, status, cause", [
    (["extract"], 1, "--output"),
    (["extract", "--tar", "--output", "out"], 1, "--tar"),
    (["ls", "--tar"], 1, "--tar"),
    (["ls", "--stack", "offset=20M"], 4, "no file system"),
])
def test_mistakes_are_named(lamina, words, status, cause):
    make_ext4(top=None)
    assert cause in lamina.run(*words, IMAGE, status=status).stderr


def test_another_file_system_is_refused_by_name(lamina):
    Path(IMAGE).write_bytes(bytes(MIB))
    tool("mkfs.minix", IMAGE)
    stderr = lamina.run("ls", IMAGE, status=4).stderr
    assert "minix" in stderr and "lamina read" in stderr


def test_a_terminal_gets_text_with_controls_escaped(lamina):
    write_files({"file": "Grüße\ttab\n".encode() + b"\x1b[2J\0\xff end"})
    make_ext4()
    with Terminal(lamina, "read", IMAGE, "--path", "file") as terminal:
        assert terminal.wait() == 0
        assert terminal.shown.startswith("Grüße\ttab\r\n\\x1b[2J\\x00\\xff end")
    with Terminal(lamina, "extract", IMAGE, "--tar") as terminal:
        assert terminal.wait() == 1

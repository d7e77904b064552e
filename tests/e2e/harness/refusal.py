"""The program's exit statuses, and the promise that comes with a refusal."""

import json

from .tools import sha256

USAGE, DENIED, MEMORY, UNSUPPORTED, BUSY, DAMAGED, IO = range(1, 8)


def snapshot(folder):
    return {path: sha256(path) if path.is_file() else None for path in folder.rglob("*")}


def json_failure(result):
    """The message of a document that holds nothing but the failure."""
    document = json.loads(result.stdout)
    assert list(document) == ["error"] and document["error"]["status"] == result.status
    return document["error"]["message"]


def refused(lamina, status, cause, *arguments, **options):
    """The command gives that status and one line that holds `cause`, and changes no file."""
    before = snapshot(lamina.folder)
    result = lamina.run(*arguments, status=status, **options)
    assert result.stderr.startswith("lamina: ") and result.stderr.count("\n") == 1, result.stderr
    assert cause in result.stderr
    assert "/proc/self" not in result.stderr
    if "--json" in arguments:
        assert cause in json_failure(result)
    else:
        assert not result.stdout
    assert snapshot(lamina.folder) == before
    return result

"""Stand-ins for releases of ggml that the tests do not have."""

import shutil

from tests.cluster import LLAMA


def altered_ggml(cluster, name, *replacements):
    """A copy of ggml with some of its strings changed, to stand for another release. Returns the folder."""
    folder = cluster.folder / name / "lib"
    folder.mkdir(parents=True)
    for library in (LLAMA / "lib").iterdir():
        (folder / library.name).symlink_to(library)
    for soname in ["libggml.so.0", "libggml-base.so.0"]:
        (folder / soname).unlink()
        shutil.copy(LLAMA / "lib" / soname, folder)
    base = folder / "libggml-base.so.0"
    contents = base.read_bytes()
    for old, new in replacements:
        assert f"{old}\0".encode() in contents and len(old) == len(new)
        contents = contents.replace(f"{old}\0".encode(), f"{new}\0".encode())
    base.write_bytes(contents)
    return folder.parent

"""Resource names, `scheme:name`, and when two of them touch the same thing."""

import os.path
from collections.abc import Iterable, Iterator

PATH_SCHEMES = ("file", "git")


def scheme_of(resource: str) -> str:
    return resource.partition(":")[0]


def normalise(resource: str, folder: str) -> str:
    """One spelling for each path, so that `file:./a` and `file:a` are the same resource."""
    scheme, _, name = resource.partition(":")
    if scheme not in PATH_SCHEMES:
        return resource
    path, mark, ref = name.partition("#") if scheme == "git" else (name, "", "")
    return f"{scheme}:{os.path.normpath(os.path.join(folder, path))}{mark}{ref}"


def lineage(resource: str) -> Iterator[str]:
    """The resource, then each folder that holds it. A repository counts as its folder."""
    scheme, _, path = resource.partition(":")
    if scheme not in PATH_SCHEMES:
        yield resource
        return
    if scheme == "git":
        path = path.partition("#")[0]
    yield f"file:{path}"
    while (parent := os.path.dirname(path)) != path:
        yield f"file:{parent}"
        path = parent


def overlap(first: str, second: str) -> bool:
    if first == second:
        return True
    if scheme_of(first) not in PATH_SCHEMES or scheme_of(second) not in PATH_SCHEMES:
        return False
    return next(lineage(first)) in lineage(second) or next(lineage(second)) in lineage(first)


def first_overlap(these: Iterable[str], those: Iterable[str]) -> str | None:
    others = list(those)
    return next((one for one in these for other in others if overlap(one, other)), None)


def display(resource: str, folder: str) -> str:
    """The resource with a path under `folder` made relative."""
    scheme, _, name = resource.partition(":")
    if scheme in PATH_SCHEMES and (name + os.sep).startswith(folder + os.sep):
        return f"{scheme}:{name[len(folder) + 1 :] or '.'}"
    return resource

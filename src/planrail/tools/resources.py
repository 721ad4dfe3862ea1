"""Resource names, `scheme:name`, and when two of them touch the same thing."""

import os.path
from collections.abc import Iterable
from functools import lru_cache

PATH_SCHEMES = ("file", "git")


def scheme_of(resource: str) -> str:
    return resource.partition(":")[0]


def normalise(resource: str, folder: str) -> str:
    """Gives a path one spelling, so that `file:./a` and `file:a` are the same resource."""
    scheme, _, name = resource.partition(":")
    if scheme not in PATH_SCHEMES:
        return resource
    path, mark, ref = name.partition("#") if scheme == "git" else (name, "", "")
    return f"{scheme}:{os.path.normpath(os.path.join(folder, path))}{mark}{ref}"


@lru_cache(maxsize=2**14)
def lineage(resource: str) -> tuple[str, ...]:
    """The resource, then each folder that holds it. A repository counts as its folder."""
    scheme, _, path = resource.partition(":")
    if scheme not in PATH_SCHEMES:
        return (resource,)
    if scheme == "git":
        path = path.partition("#")[0]
    paths = [path]
    while (parent := os.path.dirname(paths[-1])) != paths[-1]:
        paths.append(parent)
    return tuple(f"file:{path}" for path in paths)


def first_overlap(these: Iterable[str], those: Iterable[str]) -> str | None:
    """Returns the first of `these` that is one of `those`, holds one, or is inside one."""
    places = tuple(map(_as_folder, those))
    if not places:
        return None
    for one in these:
        place = _as_folder(one)
        if place.startswith(places) or any(other.startswith(place) for other in places):
            return one
    return None


@lru_cache(maxsize=2**14)
def _as_folder(resource: str) -> str:
    """Spells a resource so that it holds another exactly when it is a prefix of that one."""
    is_path = scheme_of(resource) in PATH_SCHEMES
    return lineage(resource)[0].rstrip(os.sep) + os.sep if is_path else f"{len(resource)} {resource}"


class PathIndex:
    """Finds the resources that overlap a path without looking at the others."""

    def __init__(self) -> None:
        self._at: dict[str, list[str]] = {}
        self._inside: dict[str, list[str]] = {}

    def add(self, resource: str) -> None:
        place, *folders = lineage(resource)
        if resource in self._at.get(place, ()):
            return
        self._at.setdefault(place, []).append(resource)
        for folder in folders:
            self._inside.setdefault(folder, []).append(resource)

    def overlapping(self, resource: str) -> list[str]:
        places = lineage(resource)
        return [*self._inside.get(places[0], ()), *(found for place in places for found in self._at.get(place, ()))]


def display(resource: str, folder: str) -> str:
    """Returns the resource, with a path under `folder` made relative."""
    scheme, _, name = resource.partition(":")
    if scheme in PATH_SCHEMES and (name + os.sep).startswith(folder + os.sep):
        return f"{scheme}:{name[len(folder) + 1 :] or '.'}"
    return resource

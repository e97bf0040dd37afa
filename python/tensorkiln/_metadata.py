"""Labels, vocabularies and anchors that are given as values, as the files that the native module reads."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Files:
    """Writes them into `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._keywords: dict[Path, str] = {}

    def of(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the `options` that stand for files, as paths."""
        paths: dict[str, Any] = {}
        if (labels := options.get("labels")) is not None:
            labels = labels if _is_path(labels) else _listed("labels", labels)
            has_heads = not _is_path(labels) and labels and all(map(_is_head, labels))
            paths["labels"] = [self._lines("labels", head) for head in (labels if has_heads else [labels])]
        if isinstance(vocabulary := options.get("vocabulary"), Mapping):
            by_id = sorted(vocabulary, key=vocabulary.__getitem__)
            is_dense = [vocabulary[word] for word in by_id] == list(range(len(by_id)))
            vocabulary = by_id if is_dense else [f"{word} {vocabulary[word]}" for word in by_id]
        if vocabulary is not None:
            paths["vocabulary"] = self._lines("vocabulary", vocabulary)
        if (anchors := options.get("anchors")) is not None and not _is_path(anchors):
            import numpy as np

            paths["anchors"] = self._path("anchors", ".npy")
            np.save(paths["anchors"], np.asarray(anchors, np.float32))
        return paths

    def reworded(self, message: str) -> str:
        """`message`, with each file called by its keyword."""
        for path, keyword in self._keywords.items():
            message = message.replace(os.fspath(path), keyword)
        return message

    def _path(self, keyword: str, suffix: str) -> Path:
        path = self._folder / f"metadata-{len(self._keywords)}{suffix}"
        self._keywords[path] = keyword
        return path

    def _lines(self, keyword: str, value: Any) -> Any:
        if _is_path(value):
            return value
        lines = [str(line).rstrip("\r\n") for line in _listed(keyword, value)]
        if broken := [line for line in lines if "\n" in line or "\r" in line]:
            raise ValueError(f"{keyword} has {broken[0]!r}, but an entry must be one line")
        path = self._path(keyword, ".txt")
        path.write_text("\n".join(lines), encoding="utf-8")
        return path


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_head(value: Any) -> bool:
    return isinstance(value, os.PathLike | list | tuple)


def _listed(keyword: str, value: Any) -> list[Any]:
    if isinstance(value, Mapping | set | frozenset):
        raise ValueError(f"{keyword} needs the model's order, so give a list instead of a {type(value).__name__}")
    return list(value)

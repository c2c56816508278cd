"""Digests of source code, blind to comments, docstrings, imports and layout."""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ablate.study.identity.problems import Reading, Witness
from ablate.study.store.keys import key_of


class _Source(NamedTuple):
    digest: str
    imports: list[str]
    spec: object


_COMPUTING = ("ablate.data", "ablate.infer", "ablate.model", "ablate.study.execute", "ablate.train")
_READ: dict[str, _Source] = {}


def reading(problem: Reading) -> Witness:
    modules: Witness = {name: _source(name).digest for name in problem.modules}
    return modules | {f"{name}'s version": version(name) for name in problem.libraries}


def with_siblings(module: str) -> list[str]:
    """The module, and those of its own package that it imports, however indirectly."""
    found, package = [module], f"{module.rpartition('.')[0]}."
    for name in found:
        found += [i for i in _source(name).imports if i.startswith(package) and i not in found]
    return sorted(found)


@cache
def computing_digest() -> str:
    """Of the files that train and run models, as this process first saw them."""
    folders = (Path(import_module(package).__path__[0]) for package in _COMPUTING)
    return key_of([_parsed(p)[0] for folder in folders for p in sorted(folder.rglob("*.py"))])


def _source(name: str) -> _Source:
    """A loaded module keeps its first digest until it is reloaded, as it keeps its code."""
    loaded = getattr(sys.modules.get(name), "__spec__", None)
    if not (loaded and name in _READ and _READ[name].spec is loaded):
        spec = loaded if name in sys.modules else find_spec(name)
        has_file = spec and spec.has_location  # A script or a notebook has only its witnesses.
        _READ[name] = _Source(*(_parsed(Path(spec.origin)) if has_file else ("", [])), loaded)  # type: ignore[union-attr, arg-type]
    return _READ[name]


def _parsed(path: Path) -> tuple[str, list[str]]:
    tree = ast.parse(path.read_bytes())
    imports = {n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and n.module}
    return key_of(list(_essentials(tree))), sorted(imports)


def _essentials(node: object) -> Iterator[str]:
    """Unlike `ast.dump`, this is the same in every version of Python."""
    is_note = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_note or isinstance(node, ast.Import | ast.ImportFrom):
        return
    if isinstance(node, ast.AST):
        yield type(node).__name__
        for name, value in ast.iter_fields(node):
            if value is not None and (inner := list(_essentials(value))):
                yield from (name, *inner, "end")
    elif isinstance(node, list):
        for each in node:
            yield from _essentials(each)
    else:
        yield ascii(node)

"""From plain YAML values to typed settings, with errors that name the setting."""

from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ablate.study.settings.config import Config, StudyRuntime
from ablate.train.config import Runtime
from ablate_base.errors import UsageError, require, suggestion

Values = dict[str, Any]

_STRICTNESS = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def parse_config(values: Values) -> Config:
    for key, value in flattened(values):
        require(value != "???", f"{key} has no value; set it in the study, or add {key}=...")
    return _parse(Config, values, ())


def parse_section(name: str, values: Any) -> Any:
    return getattr(parse_config({name: values}), name)


def parse_setting(key: str, value: Any) -> Any:
    """One value in its canonical form, so that `32k` and 32768 are the same level."""
    path = key.split(".")
    kind = setting_type(path)
    return value if isinstance(value, dict) else _parse(kind, value, path)


def parse_runtime(runtime: StudyRuntime, section: str) -> Runtime:
    """The study's runtime under one of its sections."""
    own = {key: value for key, value in getattr(runtime, section, {}).items() if key != "launcher"}
    known = _field_types(Runtime)
    for name in own.keys() - known:
        raise _unknown_setting(("runtime", section), name, [*known, "launcher"])
    values = {name: getattr(runtime, name) for name in known} | own
    return _parse(Runtime, values, ("runtime", section))


def is_list_setting(key: str) -> bool:
    kind = setting_type(key.split("."))
    return any(get_origin(each) is tuple for each in (kind, *get_args(kind)))


def setting_type(path: Sequence[Any]) -> Any:
    kind: Any = Config
    for depth, name in enumerate(path):
        if kind is Any:
            break
        kind = _container(kind)
        if get_origin(kind) in (dict, tuple):
            kind = get_args(kind)[get_origin(kind) is dict]
            continue
        known = _field_types(kind)
        if name not in known:
            raise _unknown_setting(path[:depth], str(name), list(known))
        kind = known[name]
    return kind


def _container(kind: Any) -> Any:
    """What is inside an optional or annotated type."""
    while get_args(kind) and get_origin(kind) not in (dict, tuple):
        kind = get_args(kind)[0]
    return kind


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True) if is_dataclass(kind) else {}


def _unknown_setting(parents: Sequence[Any], name: str, known: list[str]) -> UsageError:
    prefix = "".join(f"{parent}." for parent in parents)
    if not parents:  # People leave out the section: kv_heads for model.kv_heads.
        sections = _field_types(Config)
        known += [f"{key}.{name}" for key, kind in sections.items() if name in _field_types(kind)]
    otherwise = "`ablate run --cfg job` lists them"
    if len(parents) == 2 and parents[0] == "sources":
        otherwise += ", and a source's name cannot hold a dot"
    moved = next((f"did you mean {key}?" for key in known if key.endswith(f".{name}")), None)
    hint = moved or suggestion(name.lower(), known, otherwise).replace("mean ", f"mean {prefix}")
    return UsageError(f"there is no setting {prefix}{name}; {hint}")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Inside a tuple, since pydantic takes no config for a bare dataclass.
    return TypeAdapter(tuple[kind], config=_STRICTNESS)


def _parse(kind: Any, value: Any, path: Sequence[str]) -> Any:
    try:
        return _adapter(kind).validate_python((value,))[0]
    except ValidationError as failure:
        error = failure.errors()[0]
    place = [*path, *error["loc"][1:]]
    if error["type"] == "unexpected_keyword_argument":
        setting_type(place)
    problem = error["msg"].removeprefix("Value error, ")
    if error["type"] == "dataclass_type":
        problem = "write a mapping of settings here, or choose a preset under `defaults`"
    elif error["type"] not in ("value_error", "missing"):
        problem = f"{problem.replace('Input should', 'it should')}, not {error['input']!r}"
    raise UsageError(f"{'.'.join(map(str, place))}: {problem}")


def flattened(values: Values, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys and their values."""
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def with_settings(values: Values, settings: Values) -> Values:
    """A copy of nested `values` with these keys, dotted or nested, merged in."""
    merged = dict(values)
    for key, value in settings.items():
        name, _, rest = str(key).partition(".")
        inner = {rest: value} if rest else value
        if isinstance(inner, dict):
            old = merged.get(name)
            inner = with_settings(old if isinstance(old, dict) else {}, inner)
        merged[name] = inner
    return merged


def changed_model(stored: Values, changes: Values) -> Values:
    """A stored architecture under new settings. A new ratio replaces its pattern of windows."""
    unused = {
        "window": not stored.get("windowed_layers"),
        "windowed_layers": "window_ratio" in changes,
    }
    return with_settings({key: stored[key] for key in stored if not unused.get(key)}, changes)

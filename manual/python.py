"""The page of the Python interface, from signatures and docstrings.

They are read from the source, since what `inspect` prints of a type changes with Python's version.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

import allot
from allot.cli import descriptions
from allot.client import fields, pytest_plugin
from allot.views.types.base import View
from manual import events
from manual.markdown import anchor, blocks, code, names, one_line, table
from scheduler.events import inbound, outbound

Function = ast.FunctionDef | ast.AsyncFunctionDef

_SECTIONS = {
    "clients": ("Client", "Answer", "EventStream", "SyncClient"),
    "leases": ("Lease", "SyncLease", "Resolver", "SyncResolver"),
    "embedding": ("run_agent", "Driver", "Work"),
}
# Other modules of Allot call these, and programs do not.
_INTERNAL = {
    *("Lease.held", "Lease.on_loss", "Lease.revoke", "Lease.abandon", "Lease.wait_for_change"),
    *("Resolver.open", "Resolver.close"),
}
_CONSTRUCTED = ("Client", "SyncClient")  # Programs are handed the instances of other classes.


def parts() -> dict[str, str]:
    exports = {name: getattr(allot, name) for name in allot.__all__}
    fixtures = [each for each in _source(pytest_plugin).body if isinstance(each, Function)]
    return {
        **{
            part: blocks(*(_section(exports[name]) for name in members)).rstrip()
            for part, members in _SECTIONS.items()
        },
        "keywords": table(("Keywords", "Names"), _keywords()),
        "exceptions": table(("Exception", "Base", "Meaning"), _exceptions(exports)),
        "fixtures": blocks(
            *(blocks(f"### {each.name}", _text(each)) for each in fixtures if each.decorator_list)
        ).rstrip(),
        "forms": _structs(exports, inbound.Part),
        "published": _structs(exports, outbound.Part),
        "views": _structs(exports, View),
    }


@cache
def _source(module: ModuleType) -> ast.Module:
    return ast.parse(inspect.getsource(module))


def _definition(export: Any) -> ast.ClassDef | Function:
    module = inspect.getmodule(export)
    assert module
    named = [each for each in _source(module).body if isinstance(each, ast.ClassDef | Function)]
    return next(each for each in named if each.name == export.__name__)


def _section(export: Any) -> str:
    name, definition = export.__name__, _definition(export)
    if isinstance(definition, Function):
        return blocks(f"### {name}", _signature(definition, name), _text(definition))
    methods = dict(_methods(export))
    call = _signature(methods["__init__"], name) if name in _CONSTRUCTED else ""
    public = {
        f"{name}.{method}": each
        for method, each in methods.items()
        if not method.startswith("_") and f"{name}.{method}" not in _INTERNAL
    }
    members = [blocks(f"#### {n}", _signature(f, f.name), _text(f)) for n, f in public.items()]
    return blocks(f"### {name}", call, _text(definition), *members)


def _methods(cls: type) -> Iterator[tuple[str, Function]]:
    """A class's own methods, and then those that it inherits from Allot's other classes."""
    seen = set()
    for base in cls.__mro__:
        for each in _definition(base).body if base.__module__.startswith("allot.") else ():
            if isinstance(each, Function) and each.name not in seen:
                seen.add(each.name)
                yield each.name, each


def _signature(function: Function, name: str) -> str:
    """A code block with the function's signature, written as a program would call it."""
    decorators = {ast.unparse(each) for each in function.decorator_list}
    result = ast.unparse(function.returns or ast.Constant(None))
    if "property" in decorators:
        return code(f"{name}: {result}", "python")
    arguments = ast.unparse(function.args).removeprefix("self").removeprefix(", ")
    arguments = arguments.replace("=", " = ")  # Every parameter has an annotation.
    call = f"{name}({arguments})"
    if decorators & {"contextmanager", "asynccontextmanager"}:
        keyword = "with" if "contextmanager" in decorators else "async with"
        yielded = result.partition("[")[2].removesuffix("]").strip("'")
        line = f"{keyword} {call} as {yielded}"
    else:
        line = f"async {call}" if isinstance(function, ast.AsyncFunctionDef) else call
        line += "" if function.name == "__init__" else f" -> {result}"
    return code(_wrapped(line), "python")


def _wrapped(signature: str) -> str:
    """Breaks a long signature only after its commas."""
    lines = [""]
    for piece in signature.replace(", ", ", \n").split("\n"):
        if len(lines[-1] + piece) > 100:
            lines.append("    ")
        lines[-1] += piece
    return "\n".join(line.rstrip() for line in lines)


def _text(definition: ast.ClassDef | Function) -> str:
    """A docstring, which is Markdown. An indented paragraph is an example."""
    paragraphs = (ast.get_docstring(definition) or "").split("\n\n")
    return "\n\n".join(
        code(textwrap.dedent(each), "python") if each.startswith("    ") else each
        for each in paragraphs
    )


def _keywords() -> Iterator[tuple[str, str]]:
    for each in _source(fields).body:
        if isinstance(each, ast.ClassDef):
            own = [ast.unparse(line.target) for line in each.body if type(line) is ast.AnnAssign]
            yield f"`{each.name}`", f"{_text(each)} {names(own)}."


def _exceptions(exports: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    for name, each in exports.items():
        if inspect.isclass(each) and issubclass(each, BaseException):
            yield f"`{name}`", f"`{each.__mro__[1].__name__}`", _text(_definition(each))


def _structs(exports: dict[str, Any], base: type) -> str:
    """A table of the exported subclasses of `base`, each with a link to its fields."""
    rows = []
    for name, each in exports.items():
        if inspect.isclass(each) and issubclass(each, base):
            page, heading = (
                ("routes", name) if base is View else ("events", events.heading_of(name))
            )
            text = descriptions.of_struct(each)
            rows.append((f"[`{name}`]({page}.md#{anchor(heading)})", one_line(text)))
    return table(("Struct", "Meaning"), rows)

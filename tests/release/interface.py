"""The public interface as lines of text: each name of docs/api.md, with its arguments and members; flags; commands."""

import argparse
import ast
import inspect
import os
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import MethodType
from unittest import mock

import croton
import croton.tensor as T
from croton import cli
from croton.config import FLAGS, Config

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
MODULES = re.findall(r"^## `(croton[\w.]*)`$", PAGE, re.M)

# The compiler's own view of a variable, a type or an application.
INTERNAL = {"known", "free", "serial", "origin", "storage", "primitive", "variable_class", "constant_class"}
INTERNAL_TO_VARIABLES = {"op", "inputs", "outputs"}
BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "matmul", "and", "or", "xor")
OTHER = ("lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "floor", "ceil", "trunc", "getitem", "setitem", "iter")
SPECIAL = {f"__{name}__" for name in (*BINARY, *(f"r{name}" for name in BINARY), *OTHER, "props")} | {"_repr_html_"}


def _instances():
    """Some attributes exist only on an instance."""
    x = T.dvector("x")
    made = [x, x.type, (x + x).owner, T.constant(1.0), croton.shared(1.0), croton.In(x), croton.Out(x)]
    made += [croton.function([x], x, "REFERENCE"), croton.OpFromGraph([x], [x]), croton.printing.Print()]
    made += [T.random.MRG_RandomStreams(), T.random.RandomStreams(), T.opt.Assert(), croton.extending.NullType()]
    made += [croton.profiling.Profile(""), croton.profiling.ProfileStats(atexit_print=False)]
    return {type(instance): instance for instance in made}


class _Text(str):
    __repr__ = str.__str__


def _default(value):
    """A literal as it is written, and any other object as `...`."""
    with suppress(ValueError, SyntaxError):
        ast.literal_eval(repr(value))
        return value
    return value if value is inspect.Parameter.empty else _Text("...")


def _is_internal(member):
    return inspect.isroutine(member) and "Internal" in (member.__doc__ or "")


def _arguments(member):
    """Its signature without annotations, or nothing where it has none of its own."""
    if not callable(member) or (inspect.isclass(member) and not inspect.isfunction(member.__init__)):
        return ""
    if _is_internal(member.__init__):
        return ""
    parameters = inspect.signature(member).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty, default=_default(p.default)) for p in parameters]))


def _members(path, kind, instance):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("croton")]
    names = {name for base in ours for name in vars(base)} | set(getattr(instance, "__dict__", ()))
    names |= set(getattr(kind, "__dataclass_fields__", ()))
    hidden = INTERNAL | (INTERNAL_TO_VARIABLES if issubclass(kind, T.Variable) else set())
    for name in sorted(names - hidden):
        member = getattr(kind, name, None)
        if name in SPECIAL:
            yield f"{path}.{name}"
        elif (name == "__call__" or not name.startswith("_")) and not _is_internal(member):
            method = MethodType(member, kind) if inspect.isfunction(member) else None  # bound, to leave out `self`
            yield f"{path}.{name}{_arguments(method)}"


def names(module):
    """`path(arguments)` or `path` for each name and each member of a class, and `path extends Base`."""
    instances, home = _instances(), import_module(module)
    exported = {name: getattr(home, name) for name in sorted(home.__all__)}
    if module == "croton.tensor":
        exported["opt.Assert"] = T.opt.Assert
    if module == "croton":
        exported["config.change_flags"] = croton.config.change_flags
    for name, member in exported.items():
        yield f"{module}.{name}{_arguments(member)}"
        if inspect.isclass(member):
            bases = [base for base in member.__mro__[1:-1] if base.__module__ == "builtins" or base is T.Variable]
            yield from (f"{module}.{name} extends {base.__name__}" for base in bases if base is not BaseException)
            yield from _members(f"{module}.{name}", member, instances.get(member))


def flags():
    """Each flag's default, and each value that its row of the page names."""
    defaults, cache = Config(), os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for name, (_, parse) in FLAGS.items():
        yield f"flag {name} defaults to {getattr(defaults, name)}".replace(cache, "~/.cache")
        for word in re.findall(r"`([\w:]+)`", re.search(rf"^\| `{name}` \|(.*)", PAGE, re.M)[1]):
            with suppress(ValueError):
                if parse(word) == word and name != "base_compiledir":
                    yield f"flag {name} takes {word}"


def _parser(command):
    """The parser as it is when `main` is about to read that command's arguments."""
    stop = mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
    with stop as parse, suppress(SystemExit):
        cli.main([command])
    return parse.call_args.args[0]


def _options(path, parser):
    positional = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        for option in action.option_strings or [f"argument {positional.index(action) + 1}"]:
            yield f"{path} {option}: nargs={action.nargs}, default={action.default}"
            yield from (f"{path} {option} takes {choice}" for choice in action.choices or ())


def commands():
    yield from _options("command croton", _parser("--version"))
    for name in cli.COMMANDS:
        yield from _options(f"command croton {name}", _parser(name)._actions[-1].choices[name])


def section(heading):
    return list({"flags": flags, "commands": commands}.get(heading, lambda: names(heading))())


def write(path):
    sections = [f"[{heading}]\n" + "\n".join(section(heading)) for heading in [*MODULES, "flags", "commands"]]
    path.write_text("\n\n".join(sections) + "\n")


def read(path):
    parts = [part.splitlines() for part in path.read_text().split("\n\n")]
    return {heading.strip("[]"): lines for heading, *lines in parts}


def _parsed(arguments):
    """The positional and the keyword-only parameters, as (name, default), and which of * and ** there are."""
    found = ast.parse(f"def f{arguments}: ...").body[0].args
    positional = [None] * len(found.posonlyargs) + [x.arg for x in found.args]
    defaults = [None] * (len(positional) - len(found.defaults)) + [ast.unparse(x) for x in found.defaults]
    keywords = {x.arg: default and ast.unparse(default) for x, default in zip(found.kwonlyargs, found.kw_defaults)}
    stars = {star for star, there in (("*", found.vararg), ("**", found.kwarg)) if there}
    return list(zip(positional, defaults)), keywords, stars


def takes_every_call(old, new):
    """Whether each call that fits the signature `old` fits `new`, and means the same."""
    (old_positional, old_keywords, old_stars), (positional, keywords, stars) = _parsed(old), _parsed(new)
    if len(positional) < len(old_positional) or not old_stars <= stars:
        return False
    for (old_name, old_default), (name, default) in zip(old_positional, positional):
        if old_name not in (None, name) or old_default not in (None, default):
            return False
    added = positional[len(old_positional) :]
    if added and "*" in old_stars:
        return False
    named = dict(added) | keywords
    kept = all(name in named and default in (None, named[name]) for name, default in old_keywords.items())
    return kept and all(default is not None for name, default in named.items() if name not in old_keywords)


def broken(recorded, current):
    """The recorded lines that no longer hold."""
    now = {path: bracket + rest for path, bracket, rest in (line.partition("(") for line in current)}

    def holds(line):
        path, bracket, rest = line.partition("(")
        return path in now and (not bracket or bool(now[path] and takes_every_call(bracket + rest, now[path])))

    return [line for line in recorded if not holds(line)]

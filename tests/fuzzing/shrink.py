"""A failing case, made as short as it can be while it fails in the same way."""

import ast
import copy
import time

from fuzzing.draft import NAME

_LEAVES = ("argument", "state")


def _defined(statement):
    if isinstance(statement, ast.FunctionDef):
        return statement.name
    return statement.targets[0].id if isinstance(statement, ast.Assign) else None


def _read(node):
    return [x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)]


def pruned(tree):
    """Remove the lines that nothing reads."""
    live, kept = set(), []
    for statement in reversed(tree.body):
        if _defined(statement) in live or _defined(statement) is None:
            live.update(_read(pruned(statement) if isinstance(statement, ast.FunctionDef) else statement))
            kept.append(statement)
    tree.body = kept[::-1]
    return tree


def _is_call(node, names):
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names


def _per_call_lists(tree):
    leaves = [node for node in ast.walk(tree) if _is_call(node, _LEAVES)]
    return [x for leaf in leaves for x in (leaf.args[1], *(k.value for k in leaf.keywords if k.arg == "below"))]


def _without(items, k):
    return items[:k] + items[k + 1 :]


def _edits(tree, stand_ins):
    """Each edit is a list of (node, field, new value). The boldest come first."""
    final, lists = tree.body[-1].value, _per_call_lists(tree)
    calls = len(lists[0].elts) if lists else 0
    for k in range(calls if calls > 1 else 0):
        yield [(x, "elts", [x.elts[k]]) for x in lists]
    for k in range(calls if calls > 2 else 0):
        yield [(x, "elts", _without(x.elts, k)) for x in lists]
    for k, keyword in enumerate(final.keywords):
        yield [(final, "keywords", _without(final.keywords, k))]
        if keyword.arg == "slopes":
            outputs = ast.List([*final.args[0].elts, *(triple.elts[2] for triple in keyword.value.elts)])
            yield [(final, "keywords", _without(final.keywords, k)), (final, "args", [outputs])]
    for items in (x for x in [*final.args, *(keyword.value for keyword in final.keywords)] if isinstance(x, ast.List)):
        yield from ([(items, "elts", _without(items.elts, k))] for k in range(len(items.elts)))
    names = [name for statement in tree.body if (name := _defined(statement)) and name[0] == "v"]
    for name in names[: -1 if len(final.args[0].elts) == 1 else None]:
        yield [(final.args[0], "elts", [ast.Name(name, ast.Load())])]
    for statement in reversed(tree.body):
        if _defined(statement) in stand_ins and not _is_call(statement.value, (*_LEAVES, "constant")):
            yield [(statement, "value", ast.parse(stand_ins[_defined(statement)], mode="eval").body)]
    yield from _simpler_expressions(tree)
    sizes = [x for items in lists for x in ast.walk(items) if isinstance(x, ast.Constant)]
    for size in sorted({x.value for x in sizes}, reverse=True):
        for smaller in sorted({2, 3, size // 2} & set(range(2, size))):
            yield [(x, "value", smaller) for x in sizes if x.value == size]


def _simpler_expressions(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and node is not tree.body[-1].value:
            for k, keyword in enumerate(node.keywords):
                if keyword.arg not in ("return_list", "disconnected_inputs", "seed"):
                    yield [(node, "keywords", _without(node.keywords, k))]
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
            yield [(node, "value", node.value.elts[0])]
        for field in ("value", "left", "right") if isinstance(node, ast.Assign | ast.BinOp) else ():
            for part in list(ast.walk(getattr(node, field)))[1:] if hasattr(node, field) else ():
                is_term = isinstance(part, ast.Name) and NAME.fullmatch(part.id)
                if is_term or isinstance(part, ast.Call | ast.BinOp | ast.Subscript):
                    yield [(node, field, part)]


def _gradients(tree):
    """Anything else in their place would differ from finite differences too."""
    slopes = [x.value for x in tree.body[-1].value.keywords if x.arg == "slopes"]
    return {triple.elts[2].id for triples in slopes for triple in triples.elts}


def _edited(tree, edit):
    before = [(node, field, getattr(node, field)) for node, field, _ in edit]
    for node, field, value in edit:
        setattr(node, field, value)
    source = ast.unparse(pruned(copy.deepcopy(tree))) + "\n"
    for node, field, value in before:
        setattr(node, field, value)
    return source


def shrink(source, still_fails, leaves_for, seconds=60):
    """`leaves_for(source)` gives, by a variable's name, the source of an argument that could take its place."""
    deadline, tried, start = time.monotonic() + seconds, {source}, 0
    while True:
        tree = ast.parse(source)
        edits = [edit for edit in _edits(tree, leaves_for(source)) if _defined(edit[0][0]) not in _gradients(tree)]
        for k in [*range(min(start, len(edits)), len(edits)), *range(min(start, len(edits)))]:
            if time.monotonic() > deadline:
                return source
            candidate = _edited(tree, edits[k])
            if candidate not in tried:
                tried.add(candidate)
                if still_fails(candidate):
                    source, start = candidate, k
                    break
        else:
            return source

"""A seed as a case."""

import contextlib

from fuzzing import control, forms, library
from fuzzing.draft import NAME, Draft, Unfit, leaf_source

_THEMES = [
    [], [], [], [control.branch], [control.branch, control.loop], [control.loop, control.gradient],
    [control.loop, forms.product, forms.write], [forms.index, forms.write], [forms.reduction, forms.dimshuffle],
    [forms.reshape, forms.repeat_or_tile, forms.dimshuffle, forms.join], [control.loop, control.substitution],
    [library.library_function],
]  # fmt: skip
HEADER = "from fuzzing import *\n"


def generate(seed):
    d = Draft(seed)
    # Each case favours a few forms, which makes the deep combinations of those likely.
    d.taste = {form: d.one_of(0.2, 1, 1, 1, 4) for form in forms.FORMS}
    for form in d.rng.choice(_THEMES):
        d.taste[form] = 7
    while not d.terms:
        forms.grow(d, d.one_of(1, 2, 2, 3, 3, 4, 5, 6, 8, 12, 20))
    read = set(NAME.findall("\n".join(line.partition("=")[2] for line in d.lines)))
    outputs = [x for x in d.terms if x.name not in read][-4:]
    outputs += d.rng.sample(d.terms, d.chance(0.3))
    slopes, updates = [], {}
    with contextlib.suppress(Unfit):
        for _ in range(d.one_of(1, 1, 2) if d.is_smooth else d.one_of(0, 0, 0, 1, 1, 2)):
            cost = control.cost_of(d, [triple[2] for triple in slopes] or outputs)
            used = _names_behind(d, str(cost))
            leaves = [x for x in d.leaf_terms if x.name in used and x.kind == "f" and x.name[0] != "c"]
            slopes = [(cost, x, control.gradient_of(d, cost, x)) for x in d.rng.sample(leaves, min(len(leaves), 3))]
            outputs = [cost, *outputs[: d.one_of(0, 0, 1)]]
    for _ in range(d.one_of(0, 0, 0, 1, 2, 3)):
        with contextlib.suppress(Unfit):
            variable, new = control.update(d)
            updates[variable] = new
            # What an update is made of may be wanted as a result too.
            near = set(NAME.findall(d.lines[-1] + d.lines[max(len(d.lines) - 2, 0)]))
            outputs += [x for x in (*d.leaf_terms, *d.terms) if x.name in near and d.chance(0.2)]
    if not d.is_smooth:
        outputs, slopes = outputs + [triple[2] for triple in slopes], []
    options = [f"[{', '.join(map(str, outputs))}]"]
    options += [f"updates=[{', '.join(f'({x}, {new})' for x, new in updates.items())}]"] * bool(updates)
    options += [f"slopes=[{', '.join(f'({c}, {x}, {g})' for c, x, g in slopes)}]"] * bool(slopes)
    options += ["mode='FAST_COMPILE'"] * d.chance(0.2)
    odds = {"threads": 0.05 + d.is_large, "cached": 0.05, "pickled": 0.05, "plan": 0.3, "rules": 0.3, "tight": 0.35}
    extras = [name for name, probability in odds.items() if d.chance(probability)]
    options += [f"extras={extras}"] * bool(extras)
    final = f"check({', '.join(options)})"
    if d.chance(0.4):
        _add_mismatched_call(d, _names_behind(d, final))
    used = _names_behind(d, final)
    lines = [*(f"{name} = {leaf_source(*leaf)}" for name, leaf in d.leaves.items()), *d.lines]
    return "\n".join([HEADER, *(line for line in lines if NAME.search(line)[0] in used), final, ""])


def _names_behind(d, source):
    """The names that an expression needs. The first name in a line is the one that it defines."""
    names = set(NAME.findall(source))
    for line in reversed(d.lines):
        if NAME.search(line)[0] in names:
            names.update(NAME.findall(line))
    for name, (*_, options) in reversed(d.leaves.items()):
        if name in names and "alias" in options:
            names.add(str(options["alias"]))
    return names


def _add_mismatched_call(d, used):
    """Before the others, the first call again with one axis of one leaf changed."""
    leaves = {name: leaf for name, leaf in d.leaves.items() if name in used and leaf[0] != "constant"}
    for _, _, shapes, options in leaves.values():
        for per_call in (shapes, options.get("below", [0])):
            per_call.insert(0, per_call[0])
    axes = [
        (shapes, axis)
        for _, _, shapes, options in leaves.values()
        for axis in range(len(shapes[0]))
        if axis not in options.get("units", ())
    ]
    if axes:
        shapes, axis = d.rng.choice(axes)
        size = shapes[0][axis]
        shapes[0] = (*shapes[0][:axis], d.one_of(size + 1, max(size - 1, 0), 1, 0), *shapes[0][axis + 1 :])

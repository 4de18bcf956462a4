"""A seed as a case."""

import contextlib

from fuzzing import control, copies, forms, kernels, library, selection, structured, tables, tails, transforms
from fuzzing.draft import NAME, Draft, Refused, Unfit, leaf_source

_THEMES = [
    [], [], [], [control.branch], [control.branch, control.loop], [control.loop, control.gradient],
    [control.loop, forms.product, forms.write], [forms.index, forms.write], [forms.reduction, forms.dimshuffle],
    [forms.reshape, forms.repeat_or_tile, forms.dimshuffle, forms.join], [control.loop, control.substitution],
    [library.library_function], [control.loop, selection.selection, control.gradient],
]  # fmt: skip
# A case that starts with one of these adds little more, so that its results show what the form did.
_OPENINGS = [
    *[selection.selecting_loop, selection.quotient, copies.substitution_against_its_twin] * 4,
    *[copies.copied_loop, selection.selection] * 2, tables.over_data, tables.over_data, copies.stretching,
    selection.integer_statistic, selection.long_sum, *[structured.structured_matrix] * 3,
    *[transforms.rows_against_a_loop] * 3,
]  # fmt: skip
HEADER = "from fuzzing import *\n"


def generate(seed, small=False, opening=None):
    """`small` cases have few lines, short loops and no large arrays. `opening` is a form to start with."""
    d = Draft(seed, small)
    try:
        is_tail = opening is tails.logarithm if opening else d.chance(0.15)
        return _script(d, _tail_case(d) if is_tail else _general_case(d, opening))
    except Refused:
        final = f"check([{NAME.search(d.transcript[-1])[0]}])"
        used = d.names_behind(final, d.transcript)
        return "\n".join([HEADER, *(line for line in d.transcript if NAME.search(line)[0] in used), final, ""])


def _script(d, arguments):
    used = d.names_behind(arguments)
    lines = [*(f"{name} = {leaf_source(*leaf)}" for name, leaf in d.leaves.items()), *d.lines]
    return "\n".join([HEADER, *(line for line in lines if NAME.search(line)[0] in used), f"check({arguments})", ""])


def _tail_case(d):
    while True:
        with contextlib.suppress(Unfit):
            return tails.logarithm(d) if d.chance(0.87) else tails.fixed_elements(d)
        d.leaf_terms.clear()


def _general_case(d, opening):
    # Each case favours a few forms, which makes the deep combinations of those likely.
    d.taste = {form: d.one_of(0.2, 1, 1, 1, 4) for form in forms.FORMS}
    for form in d.rng.choice(_THEMES):
        d.taste[form] = 7
    opening = opening or (d.chance(0.45) and d.rng.choice(d.one_of(_OPENINGS, _OPENINGS, kernels.OPENINGS)))
    for _ in range(5 if opening else 0):
        with contextlib.suppress(Unfit):
            opening(d)
            forms.grow(d, d.one_of(0, 0, 0, 1, 2))
            break
        d.terms.clear()
    while not d.terms:
        forms.grow(d, d.one_of(1, 2, 2, 3, 3, *[4, 5, 6, 8, 12, 20] * (not d.is_small)))
    read = set(NAME.findall("\n".join(line.partition("=")[2] for line in d.lines)))
    outputs = [x for x in d.terms if x.name not in read][-4:]
    outputs += d.rng.sample(d.terms, d.chance(0.3))
    slopes, updates = [], {}
    with contextlib.suppress(Unfit):
        for _ in range(d.one_of(1, 1, 2) if d.is_smooth else d.one_of(0, 0, 0, 1, 1, 2)):
            cost = control.cost_of(d, [triple[2] for triple in slopes] or outputs)
            used = d.names_behind(str(cost))
            leaves = [x for x in d.leaf_terms if x.name in used and x.kind == "f" and x.name[0] != "c"]
            slopes = [(cost, x, control.gradient_of(d, cost, x)) for x in d.rng.sample(leaves, min(len(leaves), 3))]
            outputs = [cost, *outputs[: d.one_of(0, 0, 1)]]
    for _ in range(d.one_of(0, 0, 0, 1, *[2, 3] * (not d.is_small))):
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
    odds |= {"tight": 0.8, "threads": 0.3} if opening in kernels.OPENINGS else {}
    odds |= {"data": 0.95, "tight": 0.95} if opening is tables.over_data else {"data": 0.4}
    extras = [name for name, probability in odds.items() if d.chance(probability)]
    options += [f"extras={extras}"] * bool(extras)
    if d.chance(0.4):
        _add_mismatched_call(d, d.names_behind(" ".join(options)))
    return ", ".join(options)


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

"""The rules of `simplify`, a family a file.

The driver gives each replacement the type, shape and size checks of the node that it replaces, so a rule may return a
smaller array. Any other check of a node that it drops, the rule must keep.
"""

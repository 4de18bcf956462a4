"""Graph to program. `stages.py` lists the stages in order. Internal."""

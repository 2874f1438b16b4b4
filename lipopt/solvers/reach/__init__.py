"""The search for a graph of boxes that proves a narrow interval. `certificates/reach.py` checks what it finds."""

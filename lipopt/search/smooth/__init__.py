"""The compiled search for the best blend of anchors under a smooth condition."""

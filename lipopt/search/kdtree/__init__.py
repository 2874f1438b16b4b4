"""The compiled search over a k-d tree of the anchors."""

"""Bounds by weak duality, over plain arrays. Any solver may propose the multipliers, and none is trusted."""

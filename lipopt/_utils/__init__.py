"""Arrays, argument checks, threads, memory and compilation: nothing here knows of a Bellman equation."""

"""The flow that weights fail to conserve, and the most that a function of the class can make of it."""

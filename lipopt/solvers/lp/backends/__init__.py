"""The numerical solvers, behind one interface. They propose duals, and our own code checks them."""

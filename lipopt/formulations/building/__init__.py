"""What the programs are built from: columns, rows and cones."""

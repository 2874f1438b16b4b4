"""From a result to the file that `lipopt.check` reads. The manual's page on saved proofs gives the format."""

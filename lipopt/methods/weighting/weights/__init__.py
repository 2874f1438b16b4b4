"""The search for weights. Any that are predictable give a valid interval, so it affects only the width."""

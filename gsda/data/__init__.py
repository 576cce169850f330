"""File readers, data sets and adversarial sets."""

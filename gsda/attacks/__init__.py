"""One engine and one short file for each family of attacks."""

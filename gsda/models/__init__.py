"""The victims, one file each, and their weight files."""

"""What long jobs share: safe files, progress, devices and batches."""

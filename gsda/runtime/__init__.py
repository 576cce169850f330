"""What long jobs share: safe files, progress, devices, batches and optimisers."""

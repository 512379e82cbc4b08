"""The loop that runs any measurement: batches, progress, resuming and processes."""

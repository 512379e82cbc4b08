"""Making questions from documents that have none."""

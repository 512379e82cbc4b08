"""What models do for a run besides its trials: writing questions, giving a log its references, and grading."""

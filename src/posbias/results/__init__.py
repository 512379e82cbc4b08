"""Results, and the pure functions that summarise rows."""

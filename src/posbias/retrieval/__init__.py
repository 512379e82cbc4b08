"""Retrieval by position: tasks, the models that answer them, and reordering."""

"""Measurements: each turns a batch of prompts into one row a prompt."""

"""Reading a reply: its reasoning, its answer, and the option that it picks."""

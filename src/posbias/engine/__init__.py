"""From a command's options to its prompts and a loaded, checked model."""

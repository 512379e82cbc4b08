"""What a model's raw `config.json` means."""

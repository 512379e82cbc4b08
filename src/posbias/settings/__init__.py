"""Settings files: the YAML of the structural paper's authors, and the TOML of a study."""

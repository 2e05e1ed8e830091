"""A study: every setting of a run, validated, and its TOML file."""

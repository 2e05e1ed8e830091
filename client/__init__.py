"""The institution: the only code that reads rows during a run."""

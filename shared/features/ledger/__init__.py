"""Features of ledger entries, as an auditor would look at them."""

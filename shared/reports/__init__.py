"""Self-contained HTML reports, and the words and tables that the terminal shares with them."""

"""Users' tables: reading them, and holding them to the study's data contract."""

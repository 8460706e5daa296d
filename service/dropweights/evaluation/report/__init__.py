"""An evaluation for people: its verdict, tables and HTML page."""

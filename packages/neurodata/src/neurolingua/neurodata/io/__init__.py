"""Files, tables, the console and the entry to a command. Nothing here knows of recordings."""

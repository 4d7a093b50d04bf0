"""Self-contained HTML pages: `explain` for one recording, `report` for an archive's results."""

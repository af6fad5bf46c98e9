"""What the user sees: progress, the closing table, JSON and the HTML page."""

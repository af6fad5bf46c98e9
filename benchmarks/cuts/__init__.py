"""What `--methods all` gains over the peers, which of its methods pay, and how often its choice holds."""

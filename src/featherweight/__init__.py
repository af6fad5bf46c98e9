"""The fastest model within the accuracy loss you accept."""

"""What the agent stores, and in what form."""

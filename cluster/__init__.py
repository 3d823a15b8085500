"""Where tasks run, and the budget that they share."""

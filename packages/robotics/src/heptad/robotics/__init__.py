"""Robot policies that remember, tasks that need them to, and readers of demonstrations."""

"""What any package may need, and nothing about learning: checks, times, text and files."""

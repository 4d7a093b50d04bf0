"""What happens to one recording. Imports neither Spark nor Ray."""

"""What happens to many recordings: the Spark and Ray jobs, and the command."""

"""`train`: from features in Parquet to a model folder."""

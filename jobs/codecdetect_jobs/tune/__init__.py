"""`tune`: a recipe's search on Ray Tune, ending in a table of trials and the best model."""

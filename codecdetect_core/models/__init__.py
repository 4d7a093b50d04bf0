"""Model folders, networks and their export. Only the modules that train import torch or scikit-learn."""

"""Data sets and users' files, and their scaling and augmentation."""

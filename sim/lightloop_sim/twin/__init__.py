"""The board's bit-exact twin in software."""

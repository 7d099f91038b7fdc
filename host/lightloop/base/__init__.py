"""What every part uses: arrays, files, checked fields and messages."""

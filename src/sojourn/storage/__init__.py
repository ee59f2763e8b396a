"""Reading users' files, and our own versioned formats."""

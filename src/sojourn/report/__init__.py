"""What people read: the HTML page, and the facts that it shares with the command."""

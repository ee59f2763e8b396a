"""Every user's events in time order: built from the sources, and kept from night to night."""

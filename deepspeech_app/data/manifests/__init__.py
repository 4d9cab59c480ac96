"""Reading manifests: JSON Lines, JSON documents and tables."""

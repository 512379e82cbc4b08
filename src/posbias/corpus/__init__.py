"""From files to texts to token windows."""

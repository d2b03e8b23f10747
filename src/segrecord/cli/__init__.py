"""The commands: their arguments, what they print, and the settings and signals of their process."""

"""The built-in models, and the choice between them and a user's own."""

"""The built-in models, the choice between them and a user's own, and the device that they run on."""

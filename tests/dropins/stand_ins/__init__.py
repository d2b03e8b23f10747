"""Networks that take the place of the clients' own, so that their real scripts run in seconds."""

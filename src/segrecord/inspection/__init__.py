"""Looking at records and at what a config makes of them: `info`, `init`, `preview` and `bench`."""

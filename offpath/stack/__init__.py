"""Running Redis, the API, workers and Flower as local processes, for `offpath up`."""

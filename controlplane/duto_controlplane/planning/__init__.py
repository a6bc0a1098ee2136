"""Works out what publishing a pipeline would do to its topics, processes and data. It changes nothing."""

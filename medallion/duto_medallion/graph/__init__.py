"""Works out which tables each task reads, and so in which order the tasks run."""

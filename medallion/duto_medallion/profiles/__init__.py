"""Shows tables to users: listings, profiles, drift and rejected rows, all with PII and hidden columns masked."""

"""Runs `duto verify`: on request and on schedules, with each Output's comparison in a process of its own."""

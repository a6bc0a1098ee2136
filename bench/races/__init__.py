"""Compares Duto with its peers. Each is warm when it is timed, and is measured by what reaches the destination."""

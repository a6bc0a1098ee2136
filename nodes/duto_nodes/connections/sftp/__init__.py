"""Connects to an SFTP server. `settings` can be imported without paramiko."""

"""Connects to an SMB share. `settings` can be imported without smbprotocol."""

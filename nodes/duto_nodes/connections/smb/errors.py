"""Sorting smbprotocol's errors, by the status that the server sent."""

import re

from smbprotocol.exceptions import SMBAuthenticationError, SMBException, SMBOSError, SMBResponseException

from duto_i18n import tr
from duto_runtime import Failure, Misconfigured, Unavailable

# A backslash would start a folder, and a colon a hidden stream of another file.
FORBIDDEN_IN_NAMES = re.compile(r'[<>:"\\|?*\x00-\x1f]|[. ]$')
BAD_NAME = tr('a name is too long, has one of <>:"\\|?*, or ends in a dot or a space. Change the setting `path`')

_DENIED = tr("access denied. Let {{user}} {{rights}}, in the share's permissions and the folder's")
_REFUSED = tr("the server refused the sign-in of {{user}}. Check username, password and domain")
_FULL = tr("the disk is full, or the quota is used up")
_NO_SHARE = tr("the server has no such share. Check the setting `share`")
_NOT_FOUND = 0xC0000225
_NEEDS_A_PERSON = {
    0xC0000022: _DENIED,
    0xC0000061: _DENIED,
    0xC00000A2: tr("the share is read-only"),
    0xC0000064: _REFUSED,
    0xC000006A: _REFUSED,
    0xC000006D: _REFUSED,
    0xC000006E: tr("the account {{user}} is restricted"),
    0xC000006F: tr("{{user}} may not sign in at this hour"),
    0xC0000070: tr("{{user}} may not sign in from this machine"),
    0xC0000071: tr("the password of {{user}} has expired"),
    0xC0000072: tr("the account {{user}} is disabled"),
    0xC0000193: tr("the account {{user}} has expired"),
    0xC0000224: tr("the password of {{user}} must be changed"),
    0xC0000234: tr("the account {{user}} is locked out"),
    0xC00000CC: _NO_SHARE,
    _NOT_FOUND: _NO_SHARE,
    0xC000007F: _FULL,
    0xC0000044: _FULL,
    0xC0000033: BAD_NAME,
    0xC000003A: tr("a folder on the way is missing, or is a file"),
}
_PASSING = {
    0xC0000043: tr("another program holds the file open"),
    0xC000005E: tr("no domain controller is available"),
    0xC000009A: tr("the server is short of resources"),
    0xC0000205: tr("the server is short of resources"),
    0xC00000D0: tr("the server takes no more connections"),
    0xC00000B5: tr("the server's storage timed out"),
    0xC00000C9: tr("the server disconnected the share"),
    0xC0000128: tr("the server closed the file"),
    0xC0000203: tr("the server ended the session"),
    0xC000035C: tr("the session expired"),
    0xC0000466: tr("the server is unavailable"),
    0xC0000467: tr("the share is unavailable"),
}
# No such file, name or path; not found; being deleted.
_ABSENT = {0xC000000F, 0xC0000034, 0xC000003A, _NOT_FOUND, 0xC0000056}


def is_absence(error: Exception) -> bool:
    return _status(error) in _ABSENT


def is_unknown_share(error: Exception) -> bool:
    """smbclient asks whether a missing share is a DFS root, and raises the answer to that."""
    return _status(error) == _NOT_FOUND


def sort(error: Exception, user: str, rights: str = "create, rename and remove files") -> Failure | None:
    status = _status(error)
    if status in _PASSING:
        return Unavailable(_PASSING[status])
    if status in _NEEDS_A_PERSON:
        return Misconfigured(_NEEDS_A_PERSON[status].format(user=user, rights=rights))
    if status is not None:
        return Misconfigured(tr("the server answered: {error}", error=error))
    if isinstance(error, SMBAuthenticationError):
        return Misconfigured(f"{_REFUSED.format(user=user)} ({error})")
    if isinstance(error, SMBException) and re.search("guest|signature", str(error)):
        guest = tr(
            "the server took {user} for a guest, or its signature is wrong. Check username, password and domain",
            user=user,
        )
        return Misconfigured(guest)
    if isinstance(error, SMBException | OSError):
        return Unavailable(tr("the connection was lost ({error})", error=error))
    return None


def _status(error: Exception) -> int | None:
    if isinstance(error, SMBOSError):
        return int(error.ntstatus)
    return int(error.status) if isinstance(error, SMBResponseException) else None

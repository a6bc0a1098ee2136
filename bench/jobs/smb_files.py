from bench.file_server import FileServerJob
from tests.support.file_daemons import Samba


class SmbFiles(FileServerJob):
    title = "Kafka → SMB, NDJSON files, encrypted"
    rival = "a bare smbclient loop, also encrypted"
    node_type = "output.smb"
    bare_module = "bench.bare.smb_uploader"
    daemon = Samba


JOB = SmbFiles

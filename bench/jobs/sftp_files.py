from bench.file_server import FileServerJob
from tests.support.file_daemons import OpenSsh


class SftpFiles(FileServerJob):
    title = "Kafka → SFTP, NDJSON files"
    rival = "a bare paramiko loop with the same cipher"
    node_type = "output.sftp"
    bare_module = "bench.bare.sftp_uploader"
    daemon = OpenSsh


JOB = SftpFiles

"""Where the `file` client finds a feed other than by HTTP: on a disk, or on an SFTP, FTP or S3 server."""

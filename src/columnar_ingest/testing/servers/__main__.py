"""Outlives the owner of temporary servers: standard input closes when the owner is done or dead."""

import shutil
import sys

from columnar_ingest.testing.servers.pair import Servers

sys.stdin.read()
Servers(sys.argv[1]).stop()
shutil.rmtree(sys.argv[1])

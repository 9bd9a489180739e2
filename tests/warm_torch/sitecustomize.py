"""Hand ``python -m torch.distributed.run`` to ``server.py``, and end as it does."""

import os
import sys

if sys.orig_argv[1:3] == ["-m", "torch.distributed.run"]:
    import json
    import socket

    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.connect(os.environ["WARM_TORCH"])
    request = {"pid": os.getpid(), "folder": os.getcwd(), "environment": dict(os.environ)}
    socket.send_fds(server, [json.dumps({**request, "words": sys.orig_argv[3:]}).encode()], [0, 1, 2])
    os._exit(int(server.recv(16) or 1) & 255)

"""Real SFTP and FTP servers on loopback, each serving one folder."""

import asyncio
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import asyncssh
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.filesystems import AbstractedFS
from pyftpdlib.handlers import FTPHandler, TLS_FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

USER, PASSWORD = "acme", "s3cr3t-w0rd"


def state_of(root):
    """`on_open` is called as a file is opened for reading. `logins` has each password that was tried."""
    return SimpleNamespace(root=root, on_open=lambda: None, logins=[])


@contextmanager
def sftp_server(root):
    state = state_of(root)
    state.key, state.users_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    state.other_key = asyncssh.generate_private_key("ecdsa-sha2-nistp256")

    class Login(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def public_key_auth_supported(self):
            return True

        def validate_password(self, user, password):
            state.logins.append(password)
            return (user, password) == (USER, PASSWORD)

        def validate_public_key(self, user, key):
            return key.public_data == state.users_key.public_data

    class Files(asyncssh.SFTPServer):
        def __init__(self, channel):
            super().__init__(channel, chroot=bytes(root))

        def open(self, *arguments):
            state.on_open()
            return super().open(*arguments)

    async def serve():
        state.loop, state.stop = asyncio.get_running_loop(), asyncio.Event()
        keys = [state.key, state.other_key]
        server = await asyncssh.listen(
            "127.0.0.1", 0, server_factory=Login, server_host_keys=keys, sftp_factory=Files, gss_host=None
        )
        state.port = server.get_port()
        ready.set()
        await state.stop.wait()
        server.close()

    ready, thread = threading.Event(), threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    assert ready.wait(60)
    state.url, state.options = f"sftp://127.0.0.1:{state.port}", {"host_key": state.key.get_fingerprint()}
    try:
        yield state
    finally:
        state.loop.call_soon_threadsafe(state.stop.set)
        thread.join()


@contextmanager
def ftp_server(root, *, certificate=None, lacking=()):
    state, stop = state_of(root), threading.Event()

    class Users(DummyAuthorizer):
        def validate_authentication(self, user, password, handler):
            state.logins.append(password)
            super().validate_authentication(user, password, handler)

    class Files(AbstractedFS):
        def open(self, *arguments):
            return state.on_open() or super().open(*arguments)

    base = TLS_FTPHandler if certificate else FTPHandler

    class Handler(base):
        authorizer, abstracted_fs, auth_failed_timeout, use_sendfile = Users(), Files, 0.001, False
        certfile, tls_control_required, tls_data_required = certificate and str(certificate), True, True
        proto_cmds = {name: told for name, told in base.proto_cmds.items() if name not in lacking}  # noqa: RUF012

    Handler.authorizer.add_user(USER, PASSWORD, str(root))
    Handler.authorizer.add_anonymous(str(root))
    server = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop())

    def serve():
        while not stop.is_set():
            server.ioloop.loop(0.02, blocking=False)
        server.close_all()

    state.handler, state.port = Handler, server.address[1]
    state.url = f"{'ftps' if certificate else 'ftp'}://127.0.0.1:{state.port}"
    state.options = {"ca_bundle": str(certificate)} if certificate else {}
    (thread := threading.Thread(target=serve, daemon=True)).start()
    try:
        yield state
    finally:
        stop.set()
        thread.join()

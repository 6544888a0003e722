"""A throwaway Gitea on loopback."""

import contextlib
import os
import re
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import requests

from support import tools
from support.agent import eventually, free_ports

SETTINGS = """WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea:
    def __init__(self, address, token):
        self.address, self.token = address, token

    def call(self, method, path, **body):
        reply = requests.request(
            method,
            f"{self.address}/api/v1/{path}",
            json=body or None,
            headers={"Authorization": f"token {self.token}"},
            timeout=60,
        )
        reply.raise_for_status()
        return reply.json() if reply.content else True


@contextlib.contextmanager
def running_gitea(user):
    with tempfile.TemporaryDirectory(prefix="gitea-") as name:
        folder, [port] = Path(name), free_ports(1)
        shutil.copy(tools.program("gitea"), folder)
        (folder / "app.ini").write_text(SETTINGS.format(folder=folder, port=port))
        options = {"cwd": folder, "env": {"HOME": name, "PATH": os.defpath, "USER": "nobody"}}
        if os.geteuid() == 0:  # Gitea does not run as root
            options["user"] = "nobody"
            for path in (folder, folder / "app.ini"):
                shutil.chown(path, "nobody")
        gitea = [folder / "gitea", "--config", folder / "app.ini"]
        account = (
            "--username",
            user,
            "--password",
            secrets.token_hex(),
            "--email",
            f"{user}@localhost.localdomain",
            "--must-change-password=false",
        )
        subprocess.run([*gitea, "migrate"], check=True, **options)
        created = subprocess.run(
            [*gitea, "admin", "user", "create", *account, "--access-token"],
            check=True,
            capture_output=True,
            text=True,
            **options,
        )
        server = Gitea(f"http://127.0.0.1:{port}", re.search(r"\b[0-9a-f]{40}\b", created.stdout)[0])
        with subprocess.Popen([*gitea, "web"], **options) as process:
            try:
                eventually(lambda: tolerantly(server.call, "GET", "version"), "Gitea")
                yield server
            finally:
                process.terminate()


def tolerantly(call, *args, **body):
    with contextlib.suppress(requests.RequestException):
        return call(*args, **body)

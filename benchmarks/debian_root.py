"""A Debian 13 root, and commands that run in it. This needs the superuser, for debootstrap and chroot."""

import shutil
import ssl
import subprocess

import provision

_ENTER = """
root=$1; shift
mount -t proc proc "$root/proc" && mount --rbind /dev "$root/dev" && mount --rbind /sys "$root/sys" &&
exec chroot "$root" /usr/bin/env -i "$@"
"""


class DebianRoot:
    def __init__(self, folder, **variables):
        self.folder = folder
        self.variables = {
            "HOME": "/root",
            "PATH": "/usr/bin:/usr/sbin",
            "LANG": "C.UTF-8",
            "DEBIAN_FRONTEND": "noninteractive",
            "PIP_INDEX_URL": provision.index_url(),
            "PIP_CERT": "/etc/host-certificates.crt",
            **variables,
        }

    def create(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        provision.call("debootstrap", "--variant=minbase", "trixie", self.folder, provision.debian_mirror())
        shutil.copy(ssl.get_default_verify_paths().cafile, self.folder / "etc/host-certificates.crt")

    def run(self, script, output, **variables):
        """Runs a shell script and returns its status. The mounts are its own, and end with it."""
        shutil.copy("/etc/hosts", self.folder / "etc/hosts")  # gloo looks up the host's own name
        assignments = [f"{name}={value}" for name, value in {**self.variables, **variables}.items()]
        command = ["unshare", "--mount", "sh", "-c", _ENTER, "sh", self.folder, *assignments, "bash", "-c", script]
        return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT).returncode

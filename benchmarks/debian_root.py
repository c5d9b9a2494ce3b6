"""A Debian 13 root, and commands that run in it. This needs the superuser, for debootstrap and chroot."""

import shutil
import ssl
import subprocess

import provision

_ENTER = """
root=$1 checkout=$2; shift 2
mount -t proc proc "$root/proc" && mount --rbind /dev "$root/dev" && mount --rbind /sys "$root/sys" &&
mount --bind -o ro "$checkout" "$root/torchhooks" && exec chroot "$root" /usr/bin/env -i "$@"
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
        provision.call("debootstrap", "--variant=minbase", "trixie", self.folder, provision.debian_mirror())

    def run(self, script, log, **variables):
        """Runs a shell script, with the checkout at /torchhooks. Returns its status; `log` gets its output."""
        (self.folder / "torchhooks").mkdir(exist_ok=True)
        shutil.copy(ssl.get_default_verify_paths().cafile, self.folder / "etc/host-certificates.crt")
        shutil.copy("/etc/hosts", self.folder / "etc/hosts")  # gloo looks up the host's own name
        assignments = [f"{name}={value}" for name, value in {**self.variables, **variables}.items()]
        command = ["unshare", "--mount", "sh", "-c", _ENTER, "sh", self.folder, provision.CHECKOUT, *assignments]
        with open(log, "ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
            return subprocess.run([*command, "bash", "-c", script], **streams).returncode

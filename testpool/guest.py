"""Runs a script as root in a throwaway machine with its own kernel, cgroup v2, systemd, LVM and packaged HTCondor.

The machine is emulated, so it needs no KVM, and it has no network. Its image is built once, and never changed.
"""

import contextlib
import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from testpool import daemons

SUITE = daemons.SUITES["25.14"]
BOOTING = "linux-image-amd64,initramfs-tools,zstd,systemd-sysv,udev,dbus,mount,login"
PACKAGES = f"{daemons.PACKAGES},{BOOTING},lvm2,thin-provisioning-tools,e2fsprogs"
TOOLS = {"qemu-system-x86_64": "qemu-system-x86", "mke2fs": "e2fsprogs"}
USER = "alice"
FILES = {
    # A small initramfs, with only what reaches the disk.
    "etc/initramfs-tools/conf.d/guest": "MODULES=list\nRESUME=none\nFSTYPE=ext4\n",
    "usr/share/initramfs-tools/modules.d/guest": "virtio_pci\nvirtio_blk\next4\n",
    "etc/hostname": "guest\n",
    "etc/machine-id": "a" * 32 + "\n",  # or systemd takes each boot for the first
    "etc/hosts": "127.0.0.1 guest.test guest localhost\n",
    "etc/fstab": "/dev/vda / ext4 defaults 0 0\nshare /share 9p trans=virtio,msize=524288 0 0\n",
    # The package's own security settings stay. Only the roles, disk limits and a quicker pace are added.
    "etc/condor/config.d/10-guest": """\
use ROLE : CentralManager
use ROLE : Submit
use ROLE : Execute
CONDOR_HOST = $(FULL_HOSTNAME)
NUM_CPUS = 4
RUNBENCHMARKS = false
STARTD_ENFORCE_DISK_LIMITS = true
LVM_BACKING_FILE_SIZE_MB = 4096
# A small thick volume fills before its job is held.
LVM_USE_THIN_PROVISIONING = true
NEGOTIATOR_INTERVAL = 10
NEGOTIATOR_CYCLE_DELAY = 5
SCHEDD_INTERVAL = 10
""",
    # A boot that fails would otherwise wait for a person.
    "etc/systemd/system/emergency.service": "[Unit]\nDefaultDependencies=no\nSuccessAction=poweroff-immediate\n",
    "etc/systemd/system/guest.service": """\
[Unit]
After=condor.service
RequiresMountsFor=/share
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
User=root
OOMPolicy=continue
ExecStart=/bin/sh -c 'bash /share/script >/share/output 2>&1; echo $? >/share/status'
""",
}
FINISH = f"""
useradd --create-home --shell /bin/bash {USER}
mkdir /share
systemctl add-wants multi-user.target guest.service
systemctl mask getty.target ldconfig.service e2scrub_reap.service
"""


def image() -> Path:
    """A folder with the machine's root file system, as a tree and as a disk."""
    recipe = hashlib.sha256(repr((SUITE, PACKAGES, FILES, FINISH)).encode()).hexdigest()[:8]
    daemons.install_missing(TOOLS)
    return daemons.cached(f"guest-{recipe}", "Building a guest machine", build)


def build(folder: Path) -> None:
    root, files = folder / "root", folder / "files"
    write_files(files)
    daemons.unpack(SUITE, PACKAGES, root, f"--setup-hook=sync-in {files} /")
    write_files(root)  # again, over what the packages and mmdebstrap have put there
    daemons.run_step("chroot", root, "sh", "-ec", FINISH)
    daemons.run_step("mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk", "12G")  # a sparse file


def write_files(root: Path) -> None:
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def python_version() -> str:
    """The guest's, for which to bring wheels."""
    return (image() / "root/usr/bin/python3").readlink().name.removeprefix("python")


def run(script: Path, share: Path, seconds: float) -> tuple[int | None, str]:
    """The script's exit status, or None if it did not end, and its output. The guest sees `share` as /share."""
    folder = image()
    shutil.copyfile(script, share / "script")
    with tempfile.NamedTemporaryFile("r", errors="replace") as console:
        command = [
            *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-accel", "tcg"),
            *("-m", "4096", "-nic", "none", "-display", "none", "-device", "virtio-rng-pci"),
            *("-serial", f"file:{console.name}"),
            *("-append", "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off"),
            *("-kernel", str(next(folder.glob("root/boot/vmlinuz-*")))),
            *("-initrd", str(next(folder.glob("root/boot/initrd.img-*")))),
            *("-drive", f"file={folder}/disk,format=raw,if=virtio,snapshot=on"),
            *("-virtfs", f"local,path={share},mount_tag=share,security_model=none"),
        ]
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(["setpriv", "--pdeathsig=KILL", *command], stdin=subprocess.DEVNULL, timeout=seconds)
        status, output = share / "status", share / "output"
        said = output.read_text(errors="replace") if output.exists() else ""
        return (int(status.read_text()), said) if status.exists() else (None, said + console.read()[-2000:])

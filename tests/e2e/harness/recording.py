"""A made-up host, written as the recording that `lamina doctor --replay` reads."""

import json
import tempfile
from pathlib import Path

CPU = "sys/devices/system/cpu"
SCOPE = "sys/module/workqueue/parameters/default_affinity_scope"
QUEUES = "sys/bus/workqueue/devices"
UUIDS = {"crypt": "CRYPT-LUKS2-0123-x", "verity": "CRYPT-VERITY-0123-x", "vdo": "LVM-0123-vpool",
         "linear": "LVM-0123", None: ""}
KERNEL_THREAD, USER_PROCESS = 0x04208060, 0x00400000


class Host:
    """`files` maps paths to their text. A second passes between the two samples."""

    def __init__(self, release="6.12.9", cpus=4, pod=None, scope="cache", machine="x86_64"):
        pod = pod or cpus
        self.files = {"proc/sys/kernel/osrelease": release, "proc/sys/kernel/arch": machine,
                      f"{CPU}/online": f"0-{cpus - 1}",
                      "sys/devices/system/node/node0/cpulist": f"0-{cpus - 1}",
                      "proc/uptime": "100.00 1.00", "later/proc/uptime": "101.00 1.00",
                      "proc/stat": "cpu  1 0 1 5000 0 0 0"}
        if scope:
            self.files[SCOPE] = scope
        for first in range(0, cpus, pod):
            self.files[f"{CPU}/cpu{first}/cache/index0/shared_cpu_list"] = first
            self.files[f"{CPU}/cpu{first}/cache/index3/shared_cpu_list"] = (
                f"{first}-{first + pod - 1}")
        self._mapped = 0
        self._pid = 1
        self.idle(cpus - 1).memory(0).disk("sda").thread("kthreadd")

    def set(self, changes):
        """None removes the path and all below it."""
        for path, text in changes.items():
            self.files = {name: value for name, value in self.files.items()
                          if name != path and not name.startswith(f"{path}/")}
            if text is not None:
                self.files[path] = text
        return self

    def idle(self, cpus):
        return self.set({"later/proc/stat": f"cpu  1 0 1 {5000 + int(100 * cpus)} 0 0 0"})

    def memory(self, dirty_mib):
        return self.set({"proc/meminfo": f"MemTotal: {10000 << 10} kB\nWritebackTmp: 0 kB\n"
                                         f"Dirty: {dirty_mib << 10} kB\nWriteback: 0 kB"})

    def disk(self, node, scheduler="[none] bfq", rotational=0, iops=0, in_flight=0):
        return self.set({f"sys/block/{node}/queue/scheduler": scheduler,
                         f"sys/block/{node}/queue/rotational": rotational,
                         f"sys/block/{node}/stat": f"7 0 0 0 7 0 0 0 {in_flight} 0 0",
                         f"later/sys/block/{node}/stat":
                             f"7 0 0 0 {7 + iops} 0 0 0 {in_flight} 0 0"})

    def device(self, kind, name="secret", on="sda1", table=None, scope=None):
        """Without a table, it is as a user who is not root sees it."""
        minor, self._mapped = self._mapped, self._mapped + 1
        folder = f"sys/block/dm-{minor}"
        return self.set({f"{folder}/dm/name": name, f"{folder}/dm/uuid": UUIDS[kind],
                         f"{folder}/dev": f"254:{minor}", f"{folder}/slaves/{on}": "",
                         f"tables/dm-{minor}": table,
                         f"{QUEUES}/kcryptd-254:{minor}-1/affinity_scope": scope})

    def thread(self, name, busy=0, cpu=0, wait_ms=0, runs=0, flags=KERNEL_THREAD):
        """`busy` is in percent of a CPU."""
        self._pid += 1
        for folder, elapsed in ("proc", 0), ("later/proc", 1):
            fields = ["S"] + [0] * 49
            fields[6], fields[12], fields[19], fields[36] = flags, 900 + elapsed * busy, 50, cpu
            self.files[f"{folder}/{self._pid}/stat"] = (
                f"{self._pid} ({name}) {' '.join(map(str, fields))}")
            self.files[f"{folder}/{self._pid}/schedstat"] = (
                f"1 {10**10 + elapsed * wait_ms * 10**6} {70 + elapsed * runs}")
        return self

    def write(self):
        folder = Path(tempfile.mkdtemp(dir="."))
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text if isinstance(text, bytes) else f"{text}\n".encode())
        return folder


def reports(text):
    return {report["name"]: report for report in json.loads(text)["reports"]}


def commands(remedies):
    return [remedy["command"] for remedy in remedies if remedy["command"]]

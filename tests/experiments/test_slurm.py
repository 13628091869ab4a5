"""A sweep on a real one-node SLURM cluster that the test starts on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import time

import pytest
import submitit  # noqa: F401 - imported under capsys, it would close the stream that absl logs to
from helpers import free_ports, wait_until

import keras_plastic as kp

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=10
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes={host} Default=YES State=UP
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    if os.geteuid() or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("needs root, and Debian's munge, slurmctld, slurmd and slurm-client")
    folder = tmp_path / "s"
    (folder / "spool").mkdir(parents=True)
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    host = socket.gethostname().partition(".")[0]
    text = CONFIG.format(host=host, ports=free_ports(2), folder=folder, user=getpass.getuser())
    (folder / "slurm.conf").write_text(text)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munged = ["munged", "-F", "-f", *(f"--{k}={folder}/munge.{v}" for k, v in files.items())]
    daemons = [subprocess.Popen(munged, stderr=subprocess.DEVNULL)]
    try:
        wait_until((folder / "munge.socket").exists, 20)
        daemons += [
            subprocess.Popen([name, "-D"], start_new_session=True)
            for name in ("slurmctld", "slurmd")
        ]
        wait_until(lambda: output("sinfo", "--noheader", "--format=%T") == "idle", 60)
        yield
        output("scancel", "--signal=KILL", "--partition=main")
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()


@pytest.mark.slow
def test_a_warned_job_saves_requeues_itself_and_resumes(cluster, tmp_path, capsys):
    out = tmp_path / "my sweep"
    config = {
        "data": {"subset": 100},
        "stream": {"name": "permuted_pixels", "tasks": 100, "steps_per_task": 100, "batch_size": 8},
        "model": {"width": 8},
        "variants": {"warned": {}, "left alone": {}},
        "slurm": {"time": 60},
    }
    warned, other = kp.experiments.sweep(config, out, slurm=True)
    assert warned.state == "queued"
    kp.experiments.sweep(config, out, slurm=True)
    assert "0 of 2 runs to do" in capsys.readouterr().out

    job = (warned.folder / "slurm_job.txt").read_text().strip()
    wait_until(lambda: len(list(warned.folder.glob("checkpoints/step*"))) > 1)
    subprocess.run(["scancel", "--signal=USR2", job], check=True)  # as before its time limit
    wait_until(lambda: output("squeue", "--noheader", "--format=%T", f"--jobs={job}") == "PENDING")
    waiting = kp.experiments.status(out)[0]
    assert waiting.state == "queued"
    assert 0 < waiting.step < waiting.steps
    time.sleep(2)  # SLURM refuses a launch in the second in which it revoked the last one
    subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"], check=True)

    wait_until(lambda: all(run.state == "done" for run in kp.experiments.status(out)))
    assert f"Resuming from step {waiting.step}" in (out / "slurm" / f"{job}_0_log.out").read_text()
    metrics = [(run.folder / "metrics.jsonl").read_text() for run in (warned, other)]
    assert metrics[0] == metrics[1]

import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from tests.support import environment, fedfit, shared_data, wait_until

PROCESSES = 6
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]


@contextmanager
def demo(folder, *arguments, env=None, processes=PROCESSES):
    """Yields the demo once it has started its services, and checks that none outlives it."""
    with subprocess.Popen(
        [sys.executable, "-m", "fedfit", "demo", *map(str, arguments)],
        env=environment({"TMPDIR": str(folder)} | (env or {})),
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A test run in the background inherits an ignored SIGINT, which a terminal would not.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            parent = psutil.Process(process.pid)
            wait_until(lambda: len(parent.children()) == processes or process.poll(), "services")
            services = parent.children()
            yield process
        finally:
            process.kill()
    wait_until(lambda: not any(map(alive, services)), "the services to end")


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def check_report(output):
    assert re.search(r"^round +\d+ +fit", output, re.M)
    for study in ("Bedside monitoring", "Length of stay"):
        distances = re.search(rf"{study} +([\d.]+)% +([\d.]+)% +([\d.]+)%", output).groups()
        together, largest, smallest = map(float, distances)
        assert together < min(largest, smallest, 25)


@pytest.mark.slow
def test_without_a_terminal_it_fits_reports_and_exits(tmp_path):
    with demo(tmp_path, env={"FEDFIT_SERVER_DATABASE": "not meant for the demo"}) as process:
        check_report(process.stdout.read())
        assert process.wait() == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_during_start_up_leaves_no_process(tmp_path, stop):
    with demo(tmp_path) as process:
        process.send_signal(stop)
        process.wait()
    assert stop == signal.SIGKILL or not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("stop", SIGNALS)
def test_it_stays_up_with_a_link_that_signs_in_until_a_signal(tmp_path, stop):
    with demo(tmp_path, "--stay") as process:
        next(line for line in process.stdout if "Ctrl-C" in line)
        login, token = next(process.stdout).strip().split("#token=")
        with httpx.Client(follow_redirects=True, trust_env=False) as client:
            overview = client.post(login, data={"token": token}).text
        assert (overview.count(">Converged<"), overview.count(">Online<")) == (2, 5)
        process.send_signal(stop)
        assert (process.wait() == 0) == (stop == signal.SIGINT)
    assert stop == signal.SIGKILL or not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_port_in_use_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = fedfit("demo", "--port", taken.getsockname()[1])
    assert done.returncode == 1
    assert "cannot listen" in done.stderr


def test_a_folder_without_stations_says_where_to_get_them(tmp_path):
    done = fedfit("demo", "beijing", "--data", tmp_path)
    assert done.returncode == 1
    assert "archive.ics.uci.edu" in done.stderr


@pytest.mark.slow
def test_beijing_runs_on_twelve_stations(tmp_path):
    with demo(tmp_path, "beijing", "--data", shared_data("beijing"), processes=13) as process:
        output = process.stdout.read()
        assert process.wait() == 0, output
    rmse, mae = map(float, re.search(r"RMSE ([\d.]+), MAE ([\d.]+)\.", output).groups())
    assert rmse <= 0.060 and mae <= 0.042

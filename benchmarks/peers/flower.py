"""Usage: flower.py PORT FILE... Times gradient rounds over Flower's streaming gRPC interface,
with one client process for each .npz file, and prints JSON."""

import json
import os
import statistics
import subprocess
import sys
import time

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

import flwr
import numpy as np
from flwr.compat.client.app import start_client
from flwr.compat.server.app import start_server

ROUNDS = 200


class Site(flwr.client.NumPyClient):
    def __init__(self, file: str) -> None:
        arrays = np.load(file)
        self.y = arrays["y"]
        self.z = np.column_stack([np.ones(len(self.y)), arrays["X"].reshape(len(self.y), -1)])

    def fit(self, parameters: list[np.ndarray], config: object) -> tuple[object, int, object]:
        scores = (self.y - self.z @ parameters[0]).clip(-1, 1)
        return [parameters[0] + 0.1 * scores @ self.z / len(scores)], len(scores), {}


def serve(address: str, files: list[str]) -> None:
    stamps: list[float] = []
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=len(files),
        min_available_clients=len(files),
        initial_parameters=flwr.common.ndarrays_to_parameters([np.zeros(193)]),
        evaluate_fn=lambda *_: stamps.append(time.perf_counter()),
    )
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    clients = [
        subprocess.Popen([sys.executable, __file__, "client", address, file], env=one_thread)
        for file in files
    ]
    try:
        config = flwr.server.ServerConfig(num_rounds=ROUNDS)
        start_server(server_address=address, config=config, strategy=strategy)
    finally:
        for client in clients:
            client.kill()
    print(json.dumps({"seconds": statistics.median(np.diff(stamps)[20:])}))


flwr.common.logger.FLOWER_LOGGER.setLevel("ERROR")
if sys.argv[1] == "client":
    start_client(server_address=sys.argv[2], client=Site(sys.argv[3]).to_client(), insecure=True)
else:
    serve(f"127.0.0.1:{sys.argv[1]}", sys.argv[2:])

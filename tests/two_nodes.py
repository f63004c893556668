"""Run an inkml command on two Ray nodes, and kill one of them midway. Prints how many records there were by then.

Must run in a network namespace of its own.
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_health_check_period_ms": "300",
        "RAY_health_check_initial_delay_ms": "0",
    }
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    second = cluster.add_node(**node)
    scan = subprocess.Popen([sys.executable, "-m", "inkml", *sys.argv[1:], "--ray", cluster.address])
    results = Path(sys.argv[sys.argv.index("--out") + 1], "results.jsonl")
    while scan.poll() is None and not (results.exists() and results.stat().st_size):
        time.sleep(0.02)
    count = len(results.read_text().splitlines())
    cluster.remove_node(second, allow_graceful=False)
    status = scan.wait()
    print(count, flush=True)
    os._exit(status)

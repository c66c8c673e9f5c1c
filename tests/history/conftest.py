import contextlib

import pytest

from provider_drift._history import local
from tests.history.fleet import Worker, WorkerProcess
from tests.support.processes import reserve_address, wait_until_passes
from tests.support.redis_server import start_redis


@pytest.fixture(autouse=True)
def runtime_directory(tmp_path, monkeypatch):
    """Give each test an empty default store."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    yield tmp_path
    for database in list(local._databases.values()):
        database.close()


@pytest.fixture(scope="session")
def redis():
    return pytest.importorskip("redis")


@pytest.fixture(scope="session")
def redis_url(redis):
    with start_redis("--requirepass", "s3cret-pw") as (address, _):
        yield f"redis://:s3cret-pw@{address}/1"


@pytest.fixture(scope="session")
def cluster_url(redis):
    """Yield the URL of one node of a three-node Valkey cluster."""
    with contextlib.ExitStack() as exit_stack:
        clients, slot_count = [], 16384
        for index in range(3):
            bus_port = reserve_address().split(":")[1]
            options = ("--cluster-enabled", "yes", "--cluster-port", bus_port)
            address, _ = exit_stack.enter_context(start_redis(*options, executable="valkey-server"))
            clients.append(redis.Redis.from_url(f"redis://{address}"))
            slots = index * slot_count // 3, (index + 1) * slot_count // 3 - 1
            clients[-1].execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            clients[0].execute_command("CLUSTER", "MEET", *address.split(":"), bus_port)

        def check_state():
            assert all(client.execute_command("CLUSTER INFO")["cluster_state"] == "ok" for client in clients)

        wait_until_passes(check_state)
        yield f"redis://{address}"


@pytest.fixture(params=["local", "redis", "cluster"])
def store(request):
    """Return the `history_store` value of an empty store."""
    if request.param == "local":
        return "local"
    url, redis = request.getfixturevalue(f"{request.param}_url"), request.getfixturevalue("redis")
    with (redis.Redis if request.param == "redis" else redis.RedisCluster).from_url(url) as client:
        client.flushall()
    return url


@pytest.fixture
def create_worker():
    workers = []

    def create_worker(*arguments):
        workers.append(Worker(*arguments))
        return workers[-1]

    yield create_worker
    for worker in workers:
        worker.analyzer.close_history()


@pytest.fixture
def start_worker_process():
    with contextlib.ExitStack() as exit_stack:

        def start_worker_process(store=None, **variables):
            worker = WorkerProcess(PROVIDER_DRIFT_HISTORY_STORE=store, **variables)
            exit_stack.enter_context(worker.process)
            exit_stack.callback(worker.process.kill)
            return worker

        yield start_worker_process

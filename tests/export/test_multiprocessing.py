"""Each call of a child process is counted once, and no call of its parent is counted again."""

import multiprocessing

from tests.support.assertions import assert_counted_once, count_by_model, get_instance_ids
from tests.support.otlp import GRPC

START_METHODS = multiprocessing.get_all_start_methods()


def test_pool_and_executor_count_each_call_once(runner, export_setup):
    # Only a fork inherits a pipeline, so one setup suffices for the other start methods.
    methods = START_METHODS if export_setup.receiver.protocol == GRPC else ["fork"]
    source = f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        {export_setup.setup_source}

        def run_task(model):
            send_request(model)

        if __name__ == "__main__":
            send_request("parent")
            provider_drift.uninstrument()  # exports, so that a fork inherits open connections
            provider_drift.instrument()
            send_request("parent")
            for method in {methods}:
                context = multiprocessing.get_context(method)
                with context.Pool(1) as pool:
                    pool.map(run_task, [method] * 2)
                with ProcessPoolExecutor(1, context) as executor:
                    list(executor.map(run_task, [method] * 2))
            send_request("parent")
    """
    runner.run(source, export_setup.receiver, **export_setup.environment)
    assert_counted_once(export_setup.receiver, {"parent": 3} | dict.fromkeys(methods, 4))


def test_fork_during_grpc_export_counts_each_call_once(runner):
    receiver = runner.start_receiver(GRPC)
    source = """
        import multiprocessing

        provider_drift.instrument()
        for _ in range(8):
            send_request("parent")
            process = multiprocessing.get_context("fork").Process(target=send_request, args=["child"])
            process.start()
            process.join()
    """
    runner.run(source, receiver, OTEL_BSP_SCHEDULE_DELAY="1", OTEL_METRIC_EXPORT_INTERVAL="1")
    assert_counted_once(receiver, {"parent": 8, "child": 8})


def test_every_child_exit_path_exports_its_calls(runner):
    receiver = runner.start_receiver()
    source = """
        import multiprocessing, os, sys, threading

        context = multiprocessing.get_context("fork")
        provider_drift.instrument()

        def run_after_main_thread(callback):
            threading.Thread(target=lambda: (threading.main_thread().join(), callback())).start()

        def call_in_late_thread():
            run_after_main_thread(lambda: send_request("late_thread"))

        def read_stream_in_late_thread():
            stream = send_request("late_stream", stream=True)
            run_after_main_thread(lambda: list(stream))

        def leave_stream_open():
            global stream
            stream = send_request("open_stream", stream=True)

        def call_and_exit():
            send_request("sys_exit")
            sys.exit(3)

        def start_grandchild():
            send_request("grandchild")
            run_child(lambda: send_request("grandchild"))

        def run_child(target):
            process = context.Process(target=target)
            process.start()
            process.join()

        inherited_stream = send_request("open_in_parent", stream=True)
        for target in (
            call_in_late_thread, read_stream_in_late_thread, leave_stream_open, call_and_exit,
            start_grandchild,
        ):
            run_child(target)
        with context.Pool(2, initializer=send_request, initargs=["pool"], maxtasksperchild=1) as pool:
            pool.close()
            pool.join()
        if os.fork() == 0:
            send_request("bare_fork")
            sys.exit()
        os.wait()
    """
    resource_attributes = "service.instance.id=pod-1"
    runner.run(
        source,
        receiver,
        OTEL_RESOURCE_ATTRIBUTES=resource_attributes,
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )
    completed_calls = {
        "late_thread": 1,
        "late_stream": 1,
        "sys_exit": 1,
        "grandchild": 2,
        "pool": 2,
        "bare_fork": 1,
    }
    assert count_by_model(receiver.get_series("duration")) == completed_calls
    assert count_by_model(receiver.get_series("calls")) == completed_calls | {
        "open_stream": 1,
        "open_in_parent": 1,
    }
    assert count_by_model(receiver.spans) == count_by_model(receiver.get_series("calls"))
    assert len(get_instance_ids(receiver)) == 10
    assert all(instance_id.startswith("pod-1") for instance_id in get_instance_ids(receiver))


def test_child_that_shuts_down_its_providers_logs_no_warning(runner):
    receiver = runner.start_receiver()
    source = """
        import multiprocessing

        def run_task():
            providers = {
                "tracer_provider": create_tracer_provider(),
                "meter_provider": create_meter_provider(),
            }
            provider_drift.instrument(**providers)
            send_request()
            for provider in providers.values():
                provider.shutdown()

        multiprocessing.get_context("fork").Process(target=run_task).start()
    """
    runner.run(source, receiver)
    assert_counted_once(receiver, {"m": 1})


def test_pool_tasks_do_not_wait_for_an_export(runner):
    receiver = runner.start_receiver()
    source = """
        import multiprocessing

        provider_drift.instrument()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(record_call, ["m"] * 20, chunksize=1)
    """
    runner.run(source, receiver, OTEL_BSP_SCHEDULE_DELAY="inf")
    assert_counted_once(receiver, {"m": 20})
    assert len(receiver.received["traces"]) == 1


def test_pool_runs_and_terminates_with_a_hanging_collector(runner):
    source = """
        import multiprocessing, signal, time

        def run_task(index):
            send_request()
            assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
            return index

        provider_drift.instrument()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            # A flush timeout after each task would exceed PROCESS_TIMEOUT_SECONDS in total.
            assert pool.map(run_task, range(100), chunksize=1) == list(range(100))
            pool.apply_async(time.sleep, [600])
    """
    runner.run(
        source, runner.start_receiver(state="hanging"), warning_count=1, OTEL_EXPORTER_OTLP_TIMEOUT="600"
    )

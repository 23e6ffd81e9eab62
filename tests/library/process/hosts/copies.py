"""Python as the host of two copies of the library. Arguments: a case, a plugin, the run's number, and the copies' paths."""

import _ctypes
import ctypes
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

CASE, PLUGIN, NUMBER, *PATHS = sys.argv[1:]
# The copies take turns at being the first to be used.
PATHS = PATHS[:: 1 if int(NUMBER) % 2 == 0 else -1]


class Copy:
    def __init__(self, path):
        self.library = ctypes.CDLL(path)
        self.library.ask.restype = ctypes.c_char_p

    def ask(self, request):
        return self.library.ask(request.encode()).decode()

    def ok(self, request):
        reply = self.ask(request)
        assert reply.startswith("ok "), reply
        return reply[3:]


def together(*calls):
    start = threading.Barrier(len(calls))

    def run(call):
        start.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


def on_a_thread(call):
    return together(call)[0]


def status_of_fork(body):
    child = os.fork()
    if child == 0:
        body()
        os._exit(42)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def has_default_action(number):
    """Python's own record of a handler does not show what C code did."""
    with open("/proc/self/status") as status:
        masks = [int(line.split()[1], 16) for line in status if line.startswith(("SigIgn", "SigCgt"))]
    return not any(mask >> (number - 1) & 1 for mask in masks)


def load_together():
    copies = [Copy(path) for path in PATHS] * 2
    together(*[lambda copy=copy: copy.ok(f"load {PLUGIN}") for copy in copies])
    assert sum(int(copy.ok(f"load {PLUGIN}")) for copy in copies[:2]) == 1
    assert has_default_action(signal.SIGTERM)
    assert [copy.ok(f"devices {PLUGIN}") for copy in copies[:2]] == ["4", "4"]


def call_the_others_handler():
    first, second = map(Copy, PATHS)
    first.ok("register triple")
    assert first.ok("run-with-data triple") == "10"
    assert second.ok("run triple") == "3"
    # Each copy's data is of its own types.
    assert second.ok("run-with-data triple") == "3"


def fail_in_the_others_handler():
    first, second = map(Copy, PATHS)
    first.ok("register triple")
    assert "the custom call `triple` failed: it is negative" in second.ask("sum triple -1 1")
    assert second.ok("sum triple 2 1") == "15"
    assert second.ask("register triple").startswith("AlreadyExists")


def register_together():
    copies = [Copy(path) for path in PATHS]
    for copy in copies:
        copy.ok("load cpu")
    together(*[lambda n=n: [copies[n].ok(f"register h{n}_{i}") for i in range(300)] for n in (0, 1)])
    assert copies[0].ok("run h1_299") == "3"


def sum_together():
    first, second = map(Copy, PATHS)
    assert together(lambda: first.ok("sum - 1 200"), lambda: second.ok("sum - 100 200")) == ["4", "103"]


def fork_and_use_the_other():
    Copy(PATHS[0]).ok(f"devices {PLUGIN}")
    # It is opened before the fork, or only after.
    early = Copy(PATHS[1]) if int(NUMBER) % 4 < 2 else None

    def use():
        reply = (early or Copy(PATHS[1])).ask(f"devices {PLUGIN}")
        assert reply.startswith("Forked"), reply

    assert status_of_fork(use) == 42


def return_while_busy():
    on_a_thread(lambda: Copy(PATHS[0]).ok(f"keep-busy {PLUGIN}"))


def exit_from_a_thread():
    first, second = map(Copy, PATHS)
    first.ok(f"keep-busy {PLUGIN}")
    on_a_thread(lambda: second.ask("exit 0"))
    sys.exit(1)


def exit_from_two_threads():
    copies = [Copy(path) for path in PATHS]
    copies[0].ok(f"keep-busy {PLUGIN}")
    together(*[lambda copy=copy: copy.ask("exit 0") for copy in copies])


def install_a_handler_during_a_load():
    copy, heard = Copy(PATHS[0]), threading.Event()
    loader = threading.Thread(target=copy.ok, args=[f"load {PLUGIN}"])
    loader.start()
    time.sleep(int(NUMBER) ** 2 * 3e-6)
    signal.signal(signal.SIGTERM, lambda *_: heard.set())
    signal.signal(signal.SIGQUIT, signal.SIG_IGN)
    loader.join()
    signal.raise_signal(signal.SIGQUIT)
    signal.raise_signal(signal.SIGTERM)
    assert heard.is_set()


def close_a_copy():
    def use():
        copy = Copy(PATHS[0])
        copy.ok(f"devices {PLUGIN}")
        if PLUGIN == "cpu":
            copy.ok("register triple")
        return copy, threading.get_native_id()

    copy, thread = on_a_thread(use)
    # The C library would keep it for as long as that thread has its thread-locals.
    while os.path.exists(f"/proc/self/task/{thread}"):
        time.sleep(0.001)
    _ctypes.dlclose(copy.library._handle)
    other = Copy(PATHS[1])
    assert other.ok(f"devices {PLUGIN}") == "4"
    assert PLUGIN != "cpu" or other.ok("run triple") == "3"
    assert status_of_fork(lambda: None) == 42


def work_beside_the_release():
    """This much works with two copies of the release."""
    copies = [Copy(path) for path in PATHS]
    for number, copy in enumerate(copies):
        assert copy.ok(f"devices {PLUGIN}") == "4"
        if PLUGIN == "cpu":
            copy.ok(f"register h{number}")
    assert has_default_action(signal.SIGTERM)
    for number, copy in enumerate(copies if PLUGIN == "cpu" else []):
        assert [copy.ok(f"run-with-data h{number}"), copy.ok(f"run h{1 - number}")] == ["10", "3"]
        assert copy.ok(f"sum h{number} 2 3") == "15"
    for copy in copies:
        assert status_of_fork(lambda copy=copy: copy.ask(f"devices {PLUGIN}").startswith("Forked") or os._exit(1)) == 42
        copy.ok(f"keep-busy {PLUGIN}")


signal.alarm(120)
globals()[CASE]()

"""The Python side of dlpack.rs. Arguments: the bridge library, and the name of a test here."""

import atexit
import ctypes
import gc
import sys
import time
from ctypes import c_bool, c_char_p, c_size_t, c_void_p, py_object

import numpy as np

bridge = ctypes.CDLL(sys.argv[1])
python = ctypes.pythonapi
for function, result, *parameters in [
    (bridge.last_error, c_char_p),
    (bridge.import_tensor, c_void_p, c_void_p, c_bool, c_bool),
    (bridge.export_tensor, c_void_p, c_void_p, c_bool),
    (bridge.run_program, c_void_p, c_char_p, c_void_p),
    (bridge.shape_of, c_char_p, c_void_p),
    (bridge.bytes_of, c_char_p, c_void_p),
    (bridge.address_of, c_size_t, c_void_p),
    (bridge.tensors_of, c_size_t, c_void_p),
    (bridge.drop_buffer, None, c_void_p),
    (bridge.live_handles, c_size_t),
    (python.PyCapsule_New, py_object, c_void_p, c_char_p, c_void_p),
    (python.PyCapsule_GetPointer, c_void_p, py_object, c_char_p),
    (python.PyCapsule_SetName, ctypes.c_int, py_object, c_char_p),
]:
    function.restype, function.argtypes = result, parameters

# By whether the tensor is legacy. A capsule does not copy its name, so these must last.
FRESH = {False: b"dltensor_versioned", True: b"dltensor"}
USED = {legacy: b"used_" + name for legacy, name in FRESH.items()}

TYPES = {
    "bool": "pred",
    **{f"int{bits}": f"s{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"complex{bits}": f"c{bits}" for bits in (64, 128)},
}

DOUBLE_INTO_COLUMNS = b"""
func.func @main(%x: tensor<2x3xf32> {jax.buffer_donor = true}) -> (tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"}) {
  %y = stablehlo.add %x, %x : tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}"""


def checked(pointer):
    if not pointer:
        raise BufferError(bridge.last_error().decode())
    return pointer


def to_buffer(array, legacy=False, may_copy=True):
    capsule = array.__dlpack__() if legacy else array.__dlpack__(max_version=(1, 3))
    tensor = python.PyCapsule_GetPointer(capsule, FRESH[legacy])
    python.PyCapsule_SetName(capsule, USED[legacy])
    return checked(bridge.import_tensor(tensor, legacy, may_copy))


class Exported:
    def __init__(self, buffer, legacy=False):
        self.buffer, self.legacy = buffer, legacy

    def __dlpack_device__(self):
        return (1, 0)

    def __dlpack__(self, **_):
        return python.PyCapsule_New(checked(bridge.export_tensor(self.buffer, self.legacy)), FRESH[self.legacy], None)


def counting(shape, dtype, skew=0):
    """An array that starts `skew` bytes after a multiple of 64."""
    values = np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)
    room = np.zeros(values.nbytes + 128, np.uint8)
    array = np.ndarray(shape, dtype, room, offset=-room.ctypes.data % 64 + skew)
    array[...] = values
    return array


def contents(buffer):
    return bytes.fromhex(bridge.bytes_of(buffer).decode())


def eventually(is_so):
    """The limit only turns a hang into a failure."""
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class Deletions:
    """NumPy's tensor holds one reference to its array, and each call of the deleter drops one."""

    def __init__(self, array):
        # The spare ones keep a second call from freeing the array.
        self.references = [array] * 8
        self.before = None

    def start(self):
        """Call this once the other references are all there."""
        self.before = sys.getrefcount(self.references[0])

    def outstanding(self):
        return sys.getrefcount(self.references[0]) - self.before


def numpy_arrays_become_buffers_in_place():
    arrays = []
    for legacy in (False, True):
        arrays += [(counting((2, 3), dtype), f"{name}[2,3]", legacy) for dtype, name in TYPES.items()]
        arrays += [(counting((), "f4"), "f32[]", legacy), (counting((3, 16), "f4")[1:], "f32[2,16]", legacy)]
        arrays += [(counting((2, 3, 4), "i2").transpose(1, 2, 0), "s16[3,4,2]", legacy)]
    arrays += [(counting((4,), "u1"), "u8[4]", False)]
    arrays[-1][0].flags.writeable = False
    watched = [Deletions(array) for array, _, _ in arrays]
    for deletions in watched:
        deletions.start()

    def check(array, shape, legacy):
        buffer = to_buffer(array, legacy, may_copy=False)
        assert bridge.shape_of(buffer).decode() == shape
        assert bridge.address_of(buffer) == array.ctypes.data, shape
        assert contents(buffer) == array.tobytes(), shape
        return buffer

    buffers = [check(*case) for case in arrays]
    assert all(deletions.outstanding() == 1 for deletions in watched)
    for buffer in buffers:
        bridge.drop_buffer(buffer)
    eventually(lambda: all(deletions.outstanding() <= 0 for deletions in watched) and bridge.live_handles() == 0)
    assert all(deletions.outstanding() == 0 for deletions in watched)


def buffers_become_numpy_arrays_in_place():
    for legacy in (False, True):
        for dtype in TYPES:
            for shape in [(2, 3), ()]:
                # It is misaligned, so the buffer is a copy in the plugin's own memory.
                original = counting(shape, dtype, skew=16)
                buffer = to_buffer(original)
                array = np.from_dlpack(Exported(buffer, legacy))
                assert array.ctypes.data == bridge.address_of(buffer) != original.ctypes.data
                assert array.dtype == dtype and np.array_equal(array, original)
                assert legacy or not array.flags.writeable
                assert bridge.tensors_of(buffer) == 1
                del array
                assert bridge.tensors_of(buffer) == 0
                bridge.drop_buffer(buffer)

    original = counting((2, 3), "f4")
    result = checked(bridge.run_program(DOUBLE_INTO_COLUMNS, to_buffer(original, may_copy=False)))
    array, address = np.from_dlpack(Exported(result)), bridge.address_of(result)
    bridge.drop_buffer(result)
    assert array.flags.f_contiguous and array.ctypes.data == address
    assert array.tolist() == [[2, 4, 6], [8, 10, 12]] and original.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert bridge.live_handles() > 0
    del array
    eventually(lambda: bridge.live_handles() == 0)

    empty = to_buffer(np.zeros((0, 3), "f4"))
    assert np.from_dlpack(Exported(empty)).shape == (0, 3) and bridge.tensors_of(empty) == 0


def awkward_numpy_arrays_are_copied_or_refused():
    whole = counting((4, 16), "i4")
    for array, reason in [
        (counting((2, 3), "i4", skew=16), "not aligned to 64 bytes"),
        (whole[::2, 1::3], "gaps"),
        (whole[::-1, ::-1], "backwards"),
        (np.broadcast_to(whole[0], (3, 16)), "repeat"),
        (np.lib.stride_tricks.sliding_window_view(whole[0], 3), "repeat"),
    ]:
        deletions = Deletions(array)
        deletions.start()
        buffer = to_buffer(array)
        assert deletions.outstanding() == 0
        assert contents(buffer) == array.tobytes() and bridge.address_of(buffer) != array.ctypes.data
        try:
            to_buffer(array, may_copy=False)
        except BufferError as error:
            assert reason in str(error), error
        else:
            raise AssertionError(f"an array was shared in spite of: {reason}")
        gc.collect()
        assert deletions.outstanding() == 0


def jax_agrees_on_the_types_that_numpy_lacks():
    import jax.numpy as jnp

    eights = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
    names = {"bfloat16": "bf16", "float4_e2m1fn": "f4e2m1fn", **{f"float8_{name}": f"f8{name}" for name in eights}}
    for dtype, name in names.items():
        original = jnp.array([0.5, 1, 2, 4], getattr(jnp, dtype))
        buffer = to_buffer(original, legacy=True, may_copy=False)
        assert bridge.shape_of(buffer).decode() == f"{name}[4]"
        assert bridge.address_of(buffer) == original.unsafe_buffer_pointer()
        assert contents(buffer) == np.asarray(original).tobytes(), name
        # JAX cannot import this type, even from itself.
        if name == "f4e2m1fn":
            continue
        back = jnp.from_dlpack(Exported(buffer, legacy=True))
        assert back.dtype == original.dtype and back.unsafe_buffer_pointer() == bridge.address_of(buffer)
        assert np.asarray(back).tobytes() == contents(buffer), name


def python_may_exit_while_memory_is_shared():
    global kept_until_exit
    buffer = to_buffer(counting((2, 3), "f4"), may_copy=False)
    kept_until_exit = np.from_dlpack(Exported(buffer))
    bridge.drop_buffer(buffer)
    assert kept_until_exit.sum() == 21


class SlowToDelete:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)


def python_may_exit_while_a_deleter_waits_for_it():
    """Python ends a thread that is waiting for its lock by then. The pauses only make that the likely order."""
    global kept_until_exit
    kept_until_exit = SlowToDelete()
    buffer = to_buffer(counting((2, 3), "f4"), may_copy=False)
    # Unlike the other calls, this one keeps the lock.
    drop_buffer = ctypes.PyDLL(sys.argv[1]).drop_buffer

    @atexit.register
    def drop_at_the_last_moment():
        sys.setswitchinterval(60)
        drop_buffer(c_void_p(buffer))
        deadline = time.monotonic() + 0.2
        while time.monotonic() < deadline:
            pass


globals()[sys.argv[2]]()
print("passed")

"""The extension beside JAX, under multiprocessing, and on Ctrl-C."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import unittest

import numpy as np
import pjrt_numpy


def negation(count):
    array = f"tensor<{count}xf32>"
    body = f"%y = stablehlo.negate %x : {array}\nreturn %y : {array}"
    return pjrt_numpy.Function(f"func.func @main(%x: {array}) -> {array} {{ {body} }}")


def negate_or_explain(value):
    try:
        return negation(1)(np.float32([value]))[0].item()
    except RuntimeError as error:
        return str(error)


def in_workers(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        return pool.map(negate_or_explain, [1.0, 2.0])


def peak_bytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


ENDLESS = """func.func @main(%first: tensor<f32>) -> tensor<f32> {
  %end = stablehlo.while(%x = %first) : tensor<f32> cond {
    %go = stablehlo.compare EQ, %x, %x : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.cosine %x : tensor<f32>
    stablehlo.return %next : tensor<f32>
  }
  return %end : tensor<f32> }"""


def interrupt_an_endless_run():
    endless = pjrt_numpy.Function(ENDLESS)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        endless(np.ones((), np.float32))
    except KeyboardInterrupt:
        print("interrupted")


class Extension(unittest.TestCase):
    def fresh(self, code):
        """What a new interpreter prints, with this file's names."""
        code = f"import sys; sys.path.insert(0, {os.path.dirname(__file__)!r}); from test_extension import *; {code}"
        return subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout

    def test_it_agrees_with_jax_in_one_process(self):
        code = """import jax
f = jax.jit(lambda x, w: jax.numpy.tanh(x @ w))
x, w = np.random.default_rng(0).normal(size=(2, 16, 16)).astype(np.float32)
(y,) = pjrt_numpy.Function(f.lower(x, w).as_text())(x, w)
print(np.allclose(y, f(x, w), atol=1e-5), np.allclose(y, np.tanh(x @ w), atol=1e-5))"""
        self.assertEqual(self.fresh(code), "True True\n")

    def test_a_call_allocates_its_result_and_nothing_more(self):
        count = 32 << 20
        negate, x = negation(count), pjrt_numpy.zeros([count])
        x[:] = 3
        before = peak_bytes()
        (y,) = negate(x)
        self.assertEqual(round((peak_bytes() - before) / x.nbytes), 1)
        del negate, x
        self.assertEqual((y.min(), y.max(), y.flags.owndata, y.flags.writeable), (-3, -3, False, False))

    def test_a_mistake_is_an_exception(self):
        with self.assertRaisesRegex(RuntimeError, r"is f32\[3\], and the program takes f32\[2\]"):
            negation(2)(np.ones(3, np.float32))
        with self.assertRaisesRegex(ValueError, "row-major"):
            negation(2)(np.ones(4, np.float32)[::2])

    def test_fresh_workers_have_their_own_plugin(self):
        self.assertEqual(negate_or_explain(5.0), -5.0)
        for method in ["spawn", "forkserver"]:
            self.assertEqual(in_workers(method), [-1.0, -2.0])

    def test_workers_that_are_forked_before_the_first_use_work(self):
        self.assertEqual(self.fresh("print(in_workers('fork'))"), "[-1.0, -2.0]\n")

    def test_workers_that_are_forked_later_are_told(self):
        self.assertEqual(self.fresh("negation(1); print(*in_workers('fork'))").count("was forked"), 2)

    def test_ctrl_c_is_heard_and_the_interpreter_exits(self):
        self.assertEqual(self.fresh("interrupt_an_endless_run()"), "interrupted\n")


if __name__ == "__main__":
    unittest.main()

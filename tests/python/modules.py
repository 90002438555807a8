"""Small modules, and arrays of the kinds that they must take or refuse."""

import sys
import threading

import numpy as np

import plait
from plait import te


def compile_function(function, *shapes, **options):
    inputs = [te.placeholder(shape, name=name) for name, shape in zip("abc", shapes, strict=False)]
    return plait.compile(plait.Graph(inputs, function(*inputs)), **options)


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__
        self.__dlpack_device__ = source.__dlpack_device__


def unaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def lets_another_thread_run(action):
    """Python is told never to switch threads by itself, so only releasing the GIL can."""
    go, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.set()
        for _ in range(200):
            if not ran:
                action()
        return bool(ran)
    finally:
        sys.setswitchinterval(interval)
        thread.join()

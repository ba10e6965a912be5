"""The module that objects.pickle refers to."""

import fastdispatch as fd

defined = fd.define("stored::defined.out(Tensor x, int n=2) -> int")
defined.register("default", lambda x, n: n)


@fd.op(name="stored::decorated")
def decorated(x, n: int = 3):
    return n


class Adding(fd.Mode):
    def __init__(self, extra):
        self.extra = extra

    def dispatch(self, op, args, kwargs):
        return op(*args, **kwargs) + self.extra

"""Recording a step as a CUDA graph, whose replay costs one launch instead of hundreds."""

from collections.abc import Callable

import torch

_REHEARSALS = 2  # compile kernels and allocate state, which a recording may not


class Replayed:
    """`step`, which takes and leaves everything in the same tensors and never waits for the GPU."""

    def __init__(self, step: Callable[[], None]) -> None:
        self._step, self._calls = step, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        self._calls += 1
        if self._calls <= _REHEARSALS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step()
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if self._calls == _REHEARSALS + 1:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._step()
        self._graph.replay()
